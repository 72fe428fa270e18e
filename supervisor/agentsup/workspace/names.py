"""What a path is, going by the usual names and places in the common ecosystems."""

import os
import re
from pathlib import Path

# These hold nothing that a person wrote, whether or not git ignores them.
_CACHES = (
    r"__pycache__|\.(pytest|mypy|ruff)_cache|\.hypothesis|\.tox|\.nox|\.venv|[^/]+\.egg-info|\.coverage|\.DS_Store"
    r"|node_modules|\.next|\.nuxt|\.svelte-kit|\.turbo|\.parcel-cache|\.eslintcache|\.nyc_output"
    r"|\.gradle|\.terraform|\.dart_tool|\.stack-work|\.zig-cache"
)
_IN_A_CACHE = re.compile(rf"(?:.*?/)??(?:{_CACHES})(?=/|\Z)", re.DOTALL)
# Other folders are a tool's only if they have one of these files in them, or beside them.
_MARKS_INSIDE = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta")
_MARKS_BESIDE = {
    "target": ("Cargo.toml", "pom.xml", "build.sbt"),
    "vendor": ("composer.json", "Gemfile", "go.mod"),
    "deps": ("mix.exs",),
    "_build": ("mix.exs", "dune-project"),
    "Pods": ("Podfile",),
    ".build": ("Package.swift",),
    ".yarn": ("package.json",),
}
_TEST = (
    r"(^|/)(tests?|__tests__|specs?|testdata|e2e)/"
    r"|(^|/)(test[_-][^/]*|conftest\.py|[^/]*([_.-](tests?|spec)|[a-z0-9](Tests?|Spec))\.\w+|tests?\.\w+)$"
)


def cache_around(path: str) -> str | None:
    """The start of the path, up to the dependency or cache that it is in."""
    found = _IN_A_CACHE.match(path)
    return found[0] if found else None


def is_cache(path: Path) -> bool:
    """Whether a tool made this folder or file, and would make it again. It is for one that git leaves out."""
    if cache_around(path.name):
        return True
    marks = [*(path / name for name in _MARKS_INSIDE), *map(path.with_name, _MARKS_BESIDE.get(path.name, ()))]
    return any(map(os.path.exists, marks))


def is_test(path: str) -> bool:
    return re.search(_TEST, path) is not None
