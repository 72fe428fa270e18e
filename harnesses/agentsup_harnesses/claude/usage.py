"""The figures in Claude Code's stream."""

from collections import deque

from msgspec.structs import replace

from ..events import Usage
from . import lines

_SIDE_BY_SIDE = 64  # Replies whose blocks can alternate, as those of subagents do.


class Tally:
    def __init__(self) -> None:
        self._total = Usage()
        self._by_model = False
        self._recent: deque[str] = deque(maxlen=_SIDE_BY_SIDE)

    def of_new_reply(self, message: lines.Said) -> Usage | None:
        """Every block of a reply repeats its figures. Those of the input are final; the output's is a placeholder."""
        if not message.usage or not message.id or message.id in self._recent:
            return None
        self._recent.append(message.id)
        return replace(_usage(message.usage), output_tokens=0, complete=False)

    def after(self, result: lines.Result) -> Usage | None:
        """The process's total so far.

        The breakdown by model is of this turn. `usage` leaves out subagents, and `total_cost_usd` is the whole
        session's, so they count only with a version that has no breakdown.
        """
        breakdown = result.model_usage_since_last_result
        turn = [replace(_usage(tokens), cost_usd=tokens.cost_usd) for tokens in (breakdown or {}).values()]
        if turn:
            self._by_model = True
        elif result.usage and not self._by_model:
            turn = [_usage(result.usage)]
        self._total = sum(turn, self._total)
        if result.total_cost_usd is not None and breakdown is None:
            self._total = replace(self._total, cost_usd=result.total_cost_usd)
        return self._total if turn or result.total_cost_usd is not None else None


def _usage(tokens: lines.TurnTokens | lines.ModelTokens) -> Usage:
    sent = tokens.input_tokens + tokens.cache_read_input_tokens + tokens.cache_creation_input_tokens
    return Usage(sent, tokens.cache_read_input_tokens, tokens.output_tokens)
