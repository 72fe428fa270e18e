"""Reads a CLI's arguments well enough to keep, drop or replace some, in the order they were given."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct


class Arg(Struct, frozen=True):
    """A flag with its values, or (with an empty name) a positional word."""

    name: str
    value: str
    words: tuple[str, ...]
    unsure: bool = False  # An unknown flag, and the next word, which may or may not be its value.


class Args(list[Arg]):
    def has(self, *names: str) -> bool:
        return any(arg.name in names for arg in self)

    def values(self, name: str) -> list[str]:
        return [arg.value for arg in self if arg.name == name]

    def value(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    def only(self, *names: str) -> "Args":
        return Args(arg for arg in self if arg.name in names)

    def without(self, *names: str) -> "Args":
        return Args(arg for arg in self if arg.name not in names)

    def words(self) -> tuple[str, ...]:
        return tuple(word for arg in self for word in arg.words)


class Grammar:
    """A CLI's flags by how many values they take. Each is `--name|alias|...`, separated by spaces.

    With `yargs`, a flag also has a spelling in camel case, and a switch takes a `true` or `false` that follows it.
    """

    def __init__(
        self, *, none: str, one: str, optional: str = "", many: str = "", keywords: str = "", yargs: bool = False
    ) -> None:
        self._keywords = keywords.split()
        self._yargs = yargs
        self._flags = {
            spelling: (flag.partition("|")[0], arity)
            for arity, flags in {"none": none, "one": one, "optional": optional, "many": many}.items()
            for flag in flags.split()
            for spelling in flag.split("|")
        }
        if yargs:
            self._flags |= {_camel_case(spelling): flag for spelling, flag in self._flags.items()}

    def scan(self, words: Sequence[str]) -> Args:
        return Args(self._scan(list(words)))

    def _scan(self, rest: list[str]) -> Iterator[Arg]:
        while rest:
            word = rest.pop(0)
            if word == "--":
                yield from (Arg("", value, (value,)) for value in rest)
                return
            if not _is_flag(word):
                yield Arg("", word, (word,))
                continue
            spelling, _, value = word.partition("=")
            has_value = "=" in word
            if spelling not in self._flags and word[:2] in self._flags:  # -mMODEL, or -pc
                spelling = word[:2]
                value = word[2:]
                has_value = True
                if self._flags[spelling][1] == "none":
                    rest[:0] = [spelling, f"-{value}"]
                    continue
            name, arity = self._flags.get(spelling, (spelling, "unknown"))
            taken = [] if has_value else self._take(arity, rest)
            if taken:
                yield Arg(name, taken[0], (word, *taken), unsure=arity == "unknown")
            else:
                yield Arg(name, value, (word,))

    def _take(self, arity: str, rest: list[str]) -> list[str]:
        if rest and (arity == "one" or (self._yargs and rest[0] in ("true", "false"))):
            return [rest.pop(0)]
        taken: list[str] = []
        most = {"many": len(rest), "none": 0}.get(arity, 1)
        while rest and len(taken) < most and not _is_flag(rest[0]) and rest[0] not in self._keywords:
            taken.append(rest.pop(0))
        return taken


def _camel_case(flag: str) -> str:
    return re.sub(r"\b-(\w)", lambda found: found[1].upper(), flag)


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"
