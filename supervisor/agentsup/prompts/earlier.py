"""What a follow-up's session is told of the runs before it, if it may not have been there."""

from msgspec.structs import replace

from ..events import Earlier, Launch
from ..history.run import History
from . import handoff
from .handoff import Quoter

_LEAD = "This goes on from earlier work, which you may not remember. These were the user's messages and the answers."
_CUT_SHORT = "That work was stopped before it was finished."
_LATEST = "The user's latest message follows."


def background(history: History, follows: Earlier, launch: Launch, quote: Quoter) -> str:
    budget = handoff.SHORT_BUDGET if launch.short else handoff.RECENT_BUDGET
    conversation = follows.conversation
    if launch.short:
        conversation = (conversation[0], *conversation[1:][-1:])
    parts = [_LEAD]
    for each in conversation:
        parts.append(f"<earlier>\n{each.prompt}\n</earlier>")
        if each.answer:
            parts.append(f"The answer:{quote.block(each.answer, budget // 2)}")
    changes = history.files.changes
    files = tuple(file.path for file in changes.files) if changes else follows.ledger.files
    record = handoff.record(replace(follows.ledger, files=files, last_message=""), budget, quote)
    return "\n\n".join(filter(None, [*parts, record, _CUT_SHORT if follows.was_cut_short else None, _LATEST]))
