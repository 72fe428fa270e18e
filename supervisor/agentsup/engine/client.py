"""A turn is not a process. In a two-way session, a client keeps one process for as many attempts as it lasts."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from agentsup_harnesses.harness import StoppedBy

from ..process import tree
from ..recovery.steps import Standing


class Child(Protocol):
    """What an attempt watches: a `Tree`, or one turn of a process that may live on."""

    has_survivors: bool

    def stop(self, why: StoppedBy) -> None: ...

    async def exited(self) -> None: ...

    def sessions(self) -> dict[int, list[str]]: ...

    def spare(self, leaders: Iterable[int]) -> None: ...

    async def ended(self) -> None: ...

    async def wait(self) -> tree.Report: ...


class Client(Protocol):
    def standing(self) -> Standing: ...

    def serve(
        self, orders: tree.Orders, args: Sequence[str], output: Sequence[int], note: str, spent_usd: float
    ) -> AbstractAsyncContextManager[Child]:
        """One attempt, whose stdout and stderr go to `output`. It follows the orders only if it has no process.

        Their command line ends with `args`. `note` is for the agent, should its turn have been cut short.
        """

    def rested_at(self) -> float:
        """When it was last the client's move, as an `awake_time`. Timers count from then."""

    async def back_off(self, seconds: float) -> None:
        """The turn will be tried again. Returns early if it is interrupted, or goes on by itself."""

    async def listen(self) -> str | None:
        """The turn is over. Returns when there is another, or the process has ended; perhaps with a warning."""

    async def hang_up(self) -> None:
        """Ends the process."""
