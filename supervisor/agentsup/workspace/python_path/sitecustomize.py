"""Makes an editable install of the user's checkout import from the worktree instead.

The folder of this file is put on PYTHONPATH for all that runs in a worktree, so any Python there imports it as it
starts. That may be an old Python, and has nothing of ours.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

_CHECKOUT = os.environ.get("AGENTSUP_CHECKOUT", "")
_WORKTREE = os.environ.get("AGENTSUP_WORKTREE", "")
_HERE = os.path.dirname(__file__)


def _is_below(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder + os.sep)


def _moved(path: str) -> str:
    """A virtual environment in the checkout stays where it is."""
    real = os.path.realpath(path) if os.path.isabs(path) else path
    is_installed = "site-packages" in real or _is_below(real, os.path.realpath(sys.base_prefix))
    if not _is_below(real, _CHECKOUT) or _is_below(real, _WORKTREE) or is_installed or path == _HERE:
        return path
    return _WORKTREE + real[len(_CHECKOUT) :]


class _Redirected:
    """Stands for the finder of an install that maps names to files."""

    def __init__(self, finder: object) -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> object:
        return getattr(self._finder, name)

    def find_spec(self, name: str, *arguments: object, **keywords: object) -> "ModuleSpec | None":
        spec = self._finder.find_spec(name, *arguments, **keywords)  # type: ignore[attr-defined]
        if not spec or not spec.origin or _moved(spec.origin) == spec.origin:
            return spec  # type: ignore[no-any-return]
        return spec_from_file_location(name, _moved(spec.origin)) if os.path.exists(_moved(spec.origin)) else None


def _redirect() -> None:
    sys.path[:] = map(_moved, sys.path)
    for place, finder in enumerate(sys.meta_path):
        module = sys.modules.get(finder.__module__)
        mapping = getattr(module, "MAPPING", None)
        if isinstance(mapping, dict):  # That of setuptools, which also has the packages that the worktree adds.
            mapping.update({name: _moved(path) for name, path in mapping.items()})
            for folders in getattr(module, "NAMESPACES", {}).values():
                folders[:] = map(_moved, folders)
        elif "editable" in finder.__module__:
            sys.meta_path[place] = _Redirected(finder)


def _run_the_one_that_this_hides() -> None:
    spec = PathFinder.find_spec(
        "sitecustomize", [path for path in sys.path if not path.endswith("workspace/python_path")]
    )
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


if _CHECKOUT and _WORKTREE:
    _redirect()
_run_the_one_that_this_hides()
