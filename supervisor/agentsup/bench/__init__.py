"""The benchmarks, and the `Figure` in which they report. They may use everything but `cli`."""

from msgspec import Struct


class Figure(Struct, frozen=True):
    """`met` is None where the figure has no target, or could not be measured."""

    what: str
    value: float | None
    unit: str
    target: str = ""
    met: bool | None = None


def judged(
    what: str, value: float | None, unit: str, under: float | None = None, at_least: float | None = None
) -> Figure:
    target = ""
    met = None
    if under is not None:
        target = f"under {under}"
        met = None if value is None else value < under
    elif at_least is not None:
        target = f"at least {at_least}"
        met = None if value is None else value >= at_least
    return Figure(what, None if value is None else round(value, 2), unit, target, met)
