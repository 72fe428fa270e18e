"""Test against agent CLIs with no key and no network: a scripted model API, and a simulated CLI.

A model is a function from a `Request` to a `Reply`. A `Stage` serves it on loopback, and makes a scratch
home, project and environment in which the real or the simulated CLIs talk to it.
"""

# The simulated CLI lives in this package and must start quickly, so the names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api import ScriptedAPI
    from .script import (
        Crash,
        Drop,
        HttpError,
        Poisoned,
        Raw,
        Reply,
        Request,
        Say,
        Shell,
        Stall,
        Steps,
        Tool,
        UsageLimit,
    )
    from .stage import Stage
else:

    def __getattr__(name):
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"ScriptedAPI": ".api", "Stage": ".stage"}.get(name, ".script")
        return getattr(import_module(module, __name__), name)


__all__ = [
    "Crash",
    "Drop",
    "HttpError",
    "Poisoned",
    "Raw",
    "Reply",
    "Request",
    "Say",
    "ScriptedAPI",
    "Shell",
    "Stage",
    "Stall",
    "Steps",
    "Tool",
    "UsageLimit",
]
