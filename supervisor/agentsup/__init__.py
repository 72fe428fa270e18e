"""Supervises coding-agent CLIs: says what happened to a run, and finishes the job.

The public API is the names in `__all__`, `agentsup.aio.run` and `agentsup.testing`. Every other module is private.
"""

__version__ = "0.3.0"

# The names load on first use, so that `agentsup --help` and the simulated CLI do not pay for trio.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from agentsup_harnesses.errors import Error, UsageError
    from agentsup_harnesses.events import (
        BackgroundChanged,
        Call,
        CallEnded,
        CallStarted,
        Event,
        Retrying,
        SessionOpened,
        Text,
        TurnEnded,
        TurnStarted,
        Usage,
        UsageReported,
    )
    from agentsup_harnesses.verdict.failures import FailureClass

    from . import aio
    from .api import run, run_sync
    from .events import (
        AttemptEnded,
        AttemptStarted,
        CheckEnded,
        CheckStarted,
        RolledBack,
        RollingBack,
        RunEnded,
        RunStarted,
        Waiting,
    )
    from .options import Job, NamedTarget, Policy
    from .result import Attempt, ChangedFile, Changes, CheckResult, Failure, Result, RunFailed
    from .store.home import StoreError
else:

    def __getattr__(name):
        from importlib import import_module

        if name == "aio":
            return import_module(".aio", __name__)
        if name in __all__:
            shared = [f"agentsup_harnesses.{module}" for module in ("errors", "events", "verdict.failures")]
            for module in (*shared, ".options", ".result", ".events", ".store.home", ".api"):
                names = vars(import_module(module, __name__))
                if name in names:
                    return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "Attempt",
    "AttemptEnded",
    "AttemptStarted",
    "BackgroundChanged",
    "Call",
    "CallEnded",
    "CallStarted",
    "ChangedFile",
    "Changes",
    "CheckEnded",
    "CheckResult",
    "CheckStarted",
    "Error",
    "Event",
    "Failure",
    "FailureClass",
    "Job",
    "NamedTarget",
    "Policy",
    "Result",
    "Retrying",
    "RolledBack",
    "RollingBack",
    "RunEnded",
    "RunFailed",
    "RunStarted",
    "SessionOpened",
    "StoreError",
    "Text",
    "TurnEnded",
    "TurnStarted",
    "Usage",
    "UsageError",
    "UsageReported",
    "Waiting",
    "aio",
    "run",
    "run_sync",
]
