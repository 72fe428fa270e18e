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

    @property
    def launched(self) -> bool:
        """Whether a CLI may have worked on the job."""
        return not self.result or bool(self.result.attempts)


class State:
    def __init__(self, home: Path, batch: str) -> None:
        self._home, self.path = home, home / "batches" / batch

    def load(self, key: str) -> Saved | None:
        path = self.path / f"{key}.json"
        try:
            if (version := msgspec.json.decode(data := path.read_bytes(), type=_Versioned).version) > VERSION:
                raise StoreError(f"{path} has version {version}, which is newer", "upgrade agentsup")
            return msgspec.json.decode(data, type=Saved)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise StoreError(f"cannot read {path}: {error}", "delete it to run its job afresh") from error

    def succeeded(self, key: str) -> bool:
        return bool((saved := self.load(key)) and saved.result and saved.result.status == "succeeded")

    def save(self, entry: Entry, run_id: str, result: Result | None = None) -> None:
        with writing(self._home):
            folder(folder(self._home, "batches"), self.path.name)
        replace_file(self.path / f"{entry.key}.json", msgspec.json.encode(Saved(VERSION, entry.id, run_id, result)))
