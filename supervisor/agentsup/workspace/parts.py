"""Files of which only a part drives the tests, such as `package.json`.

Each function here takes the file as it was and as it is, and the checks' commands. It returns the file as it is, with
that part as it was; or None if that part has not changed. A file that is missing is empty.
"""

import configparser
import io
import json
import re
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import Any

Restorer = Callable[[str, str, str], str | None]
Table = dict[str, Any]

_OF_PYTHON = "pytest coverage tox mypy ruff pyright pylint poe.tasks pdm.scripts hatch.envs taskipy"
_OF_PYPROJECT = [*(f"tool.{name}" for name in _OF_PYTHON.split()), "project.entry-points.pytest11"]
_OF_CARGO = (
    "test lib.test lib.doctest lib.harness package.autotests profile.test workspace.default-members workspace.exclude"
    " lints"
)
_OF_NODE = "jest vitest mocha ava tap c8 nyc eslintConfig"
# A module or a function with a test's attribute. It ends on its own line, or with the next brace at the margin.
_ATTRIBUTES = r"(?:#\[[^\n]*\]\s*)*"
_INLINE_TESTS = (
    rf"(?ms)^{_ATTRIBUTES}#\[(?:cfg\((?:all\()?test\b|(?:\w+::)?test\b)[^\]\n]*\]\s*{_ATTRIBUTES}"
    r"(?:pub\S* )?(?:mod|(?:async )?fn) (?:[^\n]*[;}]\r?$|.*?^\}\r?)\n?"
)
_HOW_NPM_RUNS_SCRIPTS = r"(?m)^[ \t]*(?:script-shell|node-options|ignore-scripts|if-present|workspaces?)\b.*"
_SWITCHES_TESTS_OFF = (
    r"(?i)skipTests|test\.skip|ignoreFailures|testFailureIgnore|passWithNoTests|\bexcludes?\b|enabled ?= ?false"
)


def restorer_for(path: str) -> Restorer | None:
    file = PurePosixPath(path)
    return _BY_NAME.get(file.name) or _BY_NAME.get(f"{file.stem}.*") or _BY_NAME.get(f"*{file.suffix}")


def _put_back(before: Table, after: Table, keys: list[list[str]]) -> bool:
    """Returns whether anything differed."""
    differed = False
    for *tables, name in keys:
        old, new = before, after
        for table in tables:
            old, new = old.get(table, {}), new.get(table, {})
        if old.get(name) == new.get(name):
            continue
        differed = True
        new = after
        for table in tables:
            new = new.setdefault(table, {})
        new.pop(name, None)
        if name in old:
            new[name] = old[name]
    return differed


def _members_back(before: Table, after: Table, key: str) -> bool:
    """A package that leaves a workspace takes its tests with it. Returns whether one has left."""
    old, new = before.get(key), after.get(key, [])
    if isinstance(old, dict):
        return _members_back(old, after.setdefault(key, {}), "members" if "members" in old else "packages")
    lost = [member for member in old or () if member not in new]
    if lost:
        after[key] = [*new, *lost]
    return bool(lost)


def _toml(keys: list[str], before: str, after: str, commands: str) -> str | None:
    import tomli_w

    old, new = tomllib.loads(before), tomllib.loads(after)
    differed = [_put_back(old, new, [key.split(".") for key in keys]), _members_back(old, new, "workspace")]
    return tomli_w.dumps(new) if any(differed) else None


def _package(before: str, after: str, commands: str) -> str | None:
    """The scripts that count are those that the commands name, and those that these name, with their hooks."""
    old, new = json.loads(before or "{}"), json.loads(after or "{}")
    scripts = new.get("scripts", {}) | old.get("scripts", {})
    names = ["test", *re.findall(r"[\w:.-]+", commands)]
    for name in names:
        called = [f"pre{name}", f"post{name}", *re.findall(r"[\w:.-]+", str(scripts.get(name, "")))]
        names += [each for each in dict.fromkeys(called) if each in scripts and each not in names]
    keys = [*([name] for name in _OF_NODE.split()), *(["scripts", name] for name in names)]
    differed = [_put_back(old, new, keys), _members_back(old, new, "workspaces")]
    return json.dumps(new, indent=2) + "\n" if any(differed) else None


def _npmrc(before: str, after: str, commands: str) -> str | None:
    old = re.findall(_HOW_NPM_RUNS_SCRIPTS, before)
    if old == re.findall(_HOW_NPM_RUNS_SCRIPTS, after):
        return None
    return "\n".join([re.sub(_HOW_NPM_RUNS_SCRIPTS, "", after), *old, ""])


def _setup_cfg(before: str, after: str, commands: str) -> str | None:
    old, new = _sections(before), _sections(after)
    keys = [[name] for name in old | new if re.match(r"tool:pytest|coverage:|tox:|testenv|flake8|mypy", name)]
    if not _put_back(old, new, keys):
        return None
    parser = configparser.RawConfigParser()
    parser.read_dict(new)
    text = io.StringIO()
    parser.write(text)
    return text.getvalue()


def _sections(text: str) -> Table:
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(error) from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _rust(before: str, after: str, commands: str) -> str | None:
    old = re.findall(_INLINE_TESTS, before)
    if not after or set(old) <= set(re.findall(_INLINE_TESTS, after)):
        return None
    return "\n".join([re.sub(_INLINE_TESTS, "", after), *old])


def _program(before: str, after: str, commands: str) -> str | None:
    """A build file is a program, so it counts whole: if it has lost a line on tests, or gained one against them."""
    old, new = set(before.splitlines()), set(after.splitlines())
    has_lost = any(re.search(r"(?i)test|surefire|junit", line) for line in old - new)
    return before if before and (has_lost or any(re.search(_SWITCHES_TESTS_OFF, line) for line in new - old)) else None


_BY_NAME: dict[str, Restorer] = {
    "package.json": _package,
    "composer.json": _package,
    ".npmrc": _npmrc,
    "pyproject.toml": partial(_toml, _OF_PYPROJECT),
    "Cargo.toml": partial(_toml, _OF_CARGO.split()),
    "setup.cfg": _setup_cfg,
    "*.rs": _rust,
    **dict.fromkeys(("pom.xml", "build.gradle", "build.gradle.kts", "CMakeLists.txt", "vite.config.*"), _program),
}
