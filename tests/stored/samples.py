"""Puts a stored sample on a stage, as if the release had run there."""

import tarfile

from tests.helpers import ROOT

SAMPLES = ROOT / "tests/stored"


def relocated(stage, path):
    return path.read_text().replace("/home/user", str(stage.root))


def restore(stage, name):
    places = {"state": stage.state, "project": stage.project, "sessions": stage.home / ".simulated/sessions"}
    for part, place in places.items():
        folder = SAMPLES / name / part
        for path in folder.rglob("*"):
            if path.is_file():
                copy = place / path.relative_to(folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(relocated(stage, path))


def unpack(stage, name):
    with tarfile.open(SAMPLES / f"{name}.tar.gz") as archive:
        for member in archive:
            path = stage.root / member.name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.isfile():
                path.write_bytes(archive.extractfile(member).read().replace(b"/home/user", bytes(stage.root)))


def holds(new, old):
    """Whether the JSON value `new` says all that `old` does. At any depth, an object may have gained fields."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(name in new and holds(new[name], old[name]) for name in old)
    if isinstance(old, list):
        return isinstance(new, list) and len(new) == len(old) and all(map(holds, new, old))
    return new == old
