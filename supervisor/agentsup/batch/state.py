"""What a batch remembers: a small file for each job, which outlasts the pruning of its run."""

from pathlib import Path

import msgspec

from ..result import Result
from ..store.home import StoreError, folder, replace_file, writing
from .jobs import Entry

VERSION = 1


class _Versioned(msgspec.Struct, frozen=True):
    version: int


class Saved(_Versioned, frozen=True):
    id: str | int
    run_id: str
    result: Result | None = None


class State:
    def __init__(self, home: Path, batch: str) -> None:
        with writing(home):
            self.path = folder(folder(home, "batches"), batch)

    def load(self, entry: Entry) -> Saved | None:
        path = self.path / f"{entry.key}.json"
        try:
            if (version := msgspec.json.decode(data := path.read_bytes(), type=_Versioned).version) > VERSION:
                raise StoreError(f"{path} has version {version}, which is newer", "upgrade agentsup")
            return msgspec.json.decode(data, type=Saved)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise StoreError(f"cannot read {path}: {error}", f"delete it to run job {entry.id} afresh") from error

    def save(self, entry: Entry, run_id: str, result: Result | None = None) -> None:
        replace_file(self.path / f"{entry.key}.json", msgspec.json.encode(Saved(VERSION, entry.id, run_id, result)))
