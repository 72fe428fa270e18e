"""How a run knows its own secrets later, when they are no longer in the environment, without having stored them.

For each it keeps the length, the kind of characters, and four bytes of a salted hash. That is enough to recognise the
secret in a text that has it, and far too little to work a key out from.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from .home import StoreError, Versioned, read_versioned, replace_file

VERSION = 1
_FILE = "fingerprints.json"
Alphabet = Literal["token", "word", "any"]
_ALPHABETS: dict[Alphabet, str] = {"token": r"[\w.+/=~-]", "word": r"\S", "any": r"[\s\S]"}


class Fingerprint(Struct, frozen=True):
    length: Annotated[int, Meta(gt=0, lt=2**24)]
    alphabet: Alphabet
    salt: str
    digest: str

    def found_in(self, text: str) -> str | None:
        if len(text) < self.length:
            return None
        for word in set(re.findall(f"{_ALPHABETS[self.alphabet]}{{{self.length},}}", text)):
            for start in range(len(word) - self.length + 1):
                candidate: str = word[start : start + self.length]
                if _digest(self.salt + candidate) == self.digest:
                    return candidate
        return None


class _File(Versioned, frozen=True):
    fingerprints: list[Fingerprint]


def keep(run_folder: Path, secrets: Iterable[str], inherited: Iterable[Fingerprint] = ()) -> None:
    """The runs of one state directory share a salt, so that a list of them looks for each secret just once."""
    salt = _digest(str(run_folder.parent))
    known = of_run(run_folder)
    new = [Fingerprint(len(secret), _alphabet_of(secret), salt, _digest(salt + secret)) for secret in secrets]
    every = list(dict.fromkeys([*known, *inherited, *new]))
    if every != known:
        replace_file(run_folder / _FILE, msgspec.json.encode(_File(VERSION, every)))


def of_run(run_folder: Path) -> list[Fingerprint]:
    with suppress(OSError, ValueError, StoreError):
        stored = read_versioned(run_folder / _FILE, _File, VERSION)
        return stored.fingerprints if stored else []
    return []


def _alphabet_of(secret: str) -> Alphabet:
    return next(name for name, pattern in _ALPHABETS.items() if re.fullmatch(f"{pattern}+", secret))


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=4).hexdigest()
