"""What a batch remembers: a small file for each job, which outlasts the pruning of its run."""

from pathlib import Path

import msgspec

from ..result import Result
from ..store.home import StoreError, Versioned, folder, replace_file, writing
from ..store.runs import OwnedRun

VERSION = 1
_LINK = "job"  # In a run's folder: where its job's file is, under `batches`.


class Saved(Versioned, frozen=True):
    id: str | int
    run_id: str
    result: Result | None = None


class State:
    def __init__(self, home: Path, batch: str) -> None:
        self._home, self._batch = home, batch

    def load(self, key: str) -> Saved | None:
        path = self._home / "batches" / self._batch / f"{key}.json"
        try:
            if (version := msgspec.json.decode(data := path.read_bytes(), type=Versioned).version) > VERSION:
                raise StoreError(f"{path} has version {version}, which is newer", "upgrade agentsup")
            return msgspec.json.decode(data, type=Saved)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise StoreError(f"cannot read {path}: {error}", "delete it to run its job afresh") from error

    def succeeded(self, key: str) -> bool:
        return bool((saved := self.load(key)) and saved.result and saved.result.status == "succeeded")

    def save(self, key: str, id: str | int, run: OwnedRun, result: Result | None = None) -> None:
        with writing(self._home):
            (run.path / _LINK).write_text(f"{self._batch}/{key}")
            path = folder(folder(self._home, "batches"), self._batch) / f"{key}.json"
        replace_file(path, msgspec.json.encode(Saved(VERSION, id, run.id, result)))


def tell_batch(run: OwnedRun, result: Result) -> None:
    """For a run that has been finished by hand, in case it is a batch's job."""
    if not (link := run.path / _LINK).exists():
        return
    batch, _, key = link.read_text().partition("/")
    state = State(run.home, batch)
    if key and (saved := state.load(key)) and saved.run_id == run.id:
        state.save(key, saved.id, run, result)
