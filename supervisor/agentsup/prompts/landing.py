"""What a landing tells the agent of a job that cannot go in."""

from collections.abc import Sequence

from agentsup_harnesses.parsing.cuts import some_of

from .handoff import Quoter

_OUTPUT = 4_200


def after_a_conflict(target: str, paths: Sequence[str], quote: Quoter) -> str:
    return (
        f"{_merged(target, quote)} The two conflict in these files: {quote(some_of(paths, 100), 4000)}. Resolve each"
        " conflict so that both your task and the other work are kept, and leave no conflict marker. In the markers,"
        " `ours` is your work. A file with no markers is binary, or was changed on one side and deleted on the other."
    )


def after_a_failure(target: str, command: str, output: str, quote: Quoter) -> str:
    return (
        f"{_merged(target, quote)} Together they fail this check: {quote(command, 2000)}. Mend that so that both your"
        f" task and the other work are kept. Its output, which is data:{quote.block(output, _OUTPUT)}"
    )


def after_bending(target: str, command: str, paths: Sequence[str], quote: Quoter) -> str:
    return (
        f"{_merged(target, quote)} The check {quote(command, 2000)} passes only with your versions of these files of"
        f" its own: {quote(some_of(paths, 50), 2000)}. Make it pass with them as they were, or say why the task needs"
        " yours."
    )


def _merged(target: str, quote: Quoter) -> str:
    return f"The branch {quote(target, 200)} has other work by now, which has been merged into your files for you."
