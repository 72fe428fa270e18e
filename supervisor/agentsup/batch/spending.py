"""What a batch has cost, over all the times that it was run. All of it blocks."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from agentsup_harnesses.errors import UsageError
from agentsup_harnesses.events import Usage

from ..engine.admission import check_cap
from ..engine.machine import environment
from ..history.usage import prices_of
from ..job import targets
from ..result import Result
from ..store.follow import history_of, usage_of
from ..store.home import StoreError
from ..store.runs import by_id
from .jobs import BatchEntry
from .state import BatchState, JobRecord

PriceTable = Mapping[str, Mapping[str, float]]


class Cost(Struct, frozen=True):
    usd: float = 0.0
    is_estimate: bool = False
    is_whole: bool = True
    unpriced: bool = False  # Part of it is known to be missing, by any amount.

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.usd + other.usd,
            self.is_estimate or other.is_estimate,
            self.is_whole and other.is_whole,
            self.unpriced or other.unpriced,
        )


_UNKNOWN = Cost(is_whole=False, unpriced=True)
_TO_GO_ON = "give its model a price under [prices] in the config file, or leave out --total-cost"


def cost_of(usage: Usage) -> Cost:
    """The estimate comes first, since it covers every request."""
    if usage.estimated_cost_usd is not None:
        return Cost(usage.estimated_cost_usd, is_estimate=True, is_whole=usage.complete)
    if usage.cost_usd is not None:
        return Cost(usage.cost_usd, is_whole=usage.complete)
    return _UNKNOWN if usage.input_tokens or usage.output_tokens else Cost(is_whole=usage.complete)


def usage_of_job(state: BatchState, saved: JobRecord, prices: PriceTable | None) -> Usage | None:
    """Over all its runs; None if there is no telling. With `prices`, its run is read if that can give an estimate."""
    usage = saved.usage or (saved.result.usage if saved.result else None)
    run = by_id(state.home, saved.run_id)
    if prices is not None and (not usage or usage.estimated_cost_usd is None):
        has_launched = run.attempt(1).exists()  # Asked first, since the run may begin meanwhile.
        with suppress(StoreError):
            if run.begun():
                usage = usage_of(run, prices)
            elif not usage and run.path.exists() and not has_launched:
                usage = Usage()
    if usage and saved.usage_before:
        return saved.usage_before + usage
    return usage


def with_estimate(state: BatchState, saved: JobRecord, prices: PriceTable) -> JobRecord:
    """So that the cost of a job that has ended outlasts its run."""
    return replace(saved, usage=usage_of_job(state, replace(saved, usage_before=None), prices))


def check_enforceable(entry: BatchEntry, limit: float) -> None:
    capped = replace(entry.policy, max_cost=limit)
    for target in targets(entry.job):
        try:
            check_cap(capped, target, environment(entry.job))
        except UsageError as error:
            raise UsageError(str(error).replace("--max-cost", "--total-cost"), error.hint) from None


class Account:
    """It counts by the jobs' ids, so that editing a line does not undo what its job has spent."""

    def __init__(self, state: BatchState, entries: Sequence[BatchEntry], prices: PriceTable | None) -> None:
        self._state = state
        self._prices = prices
        self._names = {entry.key: str(entry.id) for entry in entries}
        self._in_file = set(self._names)
        self._names |= {key: str(saved.id) for key, saved in state.superseded(entries)}
        self._ended: dict[str, tuple[int, Cost]] = {}

    def total(self) -> Cost:
        return sum(self._costs().values(), Cost())

    def why_stop(self, limit: float) -> str | None:
        """The jobs that are running count as far as they have got, here or in another process."""
        costs = self._costs()
        for key, cost in costs.items():
            if cost.unpriced:
                problem = f"--total-cost cannot be enforced: what job {self._names[key]} has cost is not known"
                return f"{problem}, so no more jobs are launched; {_TO_GO_ON}"
        if sum(cost.usd for cost in costs.values()) >= limit:
            return f"the --total-cost of ${limit:g} is spent, so no more jobs are launched"
        return None

    def _costs(self) -> dict[str, Cost]:
        return {key: self._cost(key, stamp) for key, stamp in self._state.stamps().items() if key in self._names}

    def _cost(self, key: str, stamp: int) -> Cost:
        if key in self._ended and self._ended[key][0] == stamp:
            return self._ended[key][1]
        try:
            saved = self._state.load(key)
        except StoreError:
            return _UNKNOWN
        if not saved:
            return Cost()
        usage = usage_of_job(self._state, saved, self._prices)
        cost = cost_of(usage) if usage else _UNKNOWN
        if not saved.result or (saved.result.status == "cancelled" and key in self._in_file):
            return self._priced_so_far(saved) if cost.unpriced else cost
        if _has_worked_unseen(saved.result, cost):
            cost += _UNKNOWN
        self._ended[key] = (stamp, cost)
        return cost

    def _priced_so_far(self, saved: JobRecord) -> Cost:
        """Until a job has ended, its session log may yet name its model, or its CLI report a cost."""
        run = by_id(self._state.home, saved.run_id)
        with suppress(StoreError):
            if self._prices is not None and run.begun():
                history = history_of(run, prices_of({**run.start().policy.prices, **self._prices}))
                known = sum(map(cost_of, history.usages()), cost_of(saved.usage_before or Usage()))
                return replace(known, unpriced=False)
        return _UNKNOWN


def _has_worked_unseen(result: Result, cost: Cost) -> bool:
    if cost.is_whole:
        return False
    if cost.usd:  # A CLI's own figure leaves out a whole attempt if that was killed.
        return not cost.is_estimate
    return bool(result.text)  # As when the CLI reports no usage, and its session log could not be read.
