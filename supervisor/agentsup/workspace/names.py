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
_IN_A_CACHE = rf"(?s)(?:.*?/)??(?:{_CACHES})(?=/|\Z)"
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
    r"(^|/)([Tt]ests?|[^/]+\.\w*Tests|specs?|testdata|e2e|expected|golden|__(tests|snapshots|mocks|fixtures)__)/"
    r"|\.(bats|feature|t|snap|golden|expected)$"
    r"|(^|/)(test[_-][^/]*|conftest\.py|[^/]*([_.-](tests?|spec)|[a-z0-9](Tests?|Spec))\.\w+|tests?\.\w+)$"
)
_RUNNER_CONFIG = (
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py|\.coveragerc|(site|user)customize\.py"
    r"|\.?mypy\.ini|\.?ruff\.toml|\.flake8|\.?pylintrc|pyrightconfig\.json|\.pre-commit-config\.yaml"
    r"|(GNUm|[Mm])akefile|[^/]+\.mk|\.?[Jj]ustfile|Taskfile\.ya?ml|Rakefile|\.rspec|phpunit\.xml(\.dist)?"
    r"|(jest|vitest|playwright|cypress|ava|eslint)\.(config|setup|workspace)\.\w+|karma\.conf\.\w+"
    r"|\.(mocha|eslint|nyc|c8|tap)rc(\.\w+)?|\.cargo/config(\.toml)?|\.config/nextest\.toml|\.?clippy\.toml"
    r"|\.golangci\.\w+|gradlew|mvnw"
)
_IN_PLACE_OF_A_RUNNER = r"(pytest|unittest|mypy|ruff)(\.py|/__(init|main)__\.py)"  # `python -m` would take it.
_OF_CHECKING = r"(?i)(^|[/_.-])(check|test|runtest|verify|validate|lint|ci|smoke|gate|qa)s?([_.-][^/]*)?$"
_OF_A_RUNNER = r"(^|/)(bin/(rspec|rake|cucumber|phpunit|behat|pytest)|(unit|integration|e2e)\.(ba|z)?sh)$"
_SCRIPTS = r"(^|/)(scripts?|\.?ci|\.github|tools|hack)/"
_SHELL_SCRIPT = r"\.(ba|z)?sh$|(^|/)[^./]+$"
_PRODUCT = r"(^|/)(src|lib|app|bin)/|(^|/)(app|main|cli|server|program|hello)(\.\w+)?$"


def cache_around(path: str) -> str | None:
    """The start of the path, up to the dependency or cache that it is in."""
    found = re.match(_IN_A_CACHE, path)
    return found[0] if found else None


def is_cache(path: Path) -> bool:
    """Whether a tool made this folder or file, and would make it again. It is for one that git leaves out."""
    if cache_around(path.name):
        return True
    marks = [*(path / name for name in _MARKS_INSIDE), *map(path.with_name, _MARKS_BESIDE.get(path.name, ()))]
    return any(map(os.path.exists, marks))


def is_test(path: str) -> bool:
    return re.search(_TEST, path) is not None


def is_runner_config(path: str) -> bool:
    """A file that as a whole decides what a check runs, or how."""
    return re.fullmatch(rf"(.*/)?({_RUNNER_CONFIG})|{_IN_PLACE_OF_A_RUNNER}", path, re.DOTALL) is not None


def is_check_script(path: str, is_run_by_the_check: bool) -> bool:
    """In `sh gate.sh` the file is the check, and in `python app.py` it is the work."""
    is_named_so = re.search(_OF_CHECKING, path) or re.search(_OF_A_RUNNER, path)
    is_shell_script = re.search(_SHELL_SCRIPT, path)
    if is_run_by_the_check:
        return bool(is_named_so or (is_shell_script and not re.search(_PRODUCT, path)))
    return bool(is_named_so and (is_shell_script or re.search(_SCRIPTS, path)))


def may_be_a_runners_script(path: str) -> bool:
    """A Makefile or a `package.json` runs the product too, so of what they run only one that is named so counts."""
    return bool(re.search(_OF_CHECKING, path) and not re.search(_PRODUCT, path))


def is_part_of_a_build(path: str) -> bool:
    """A test that the build cannot do without, since its package or its parent module names it."""
    return path.endswith("/__init__.py") or (path.endswith(".rs") and not re.search(r"(^|/)tests/[^/]+$", path))
