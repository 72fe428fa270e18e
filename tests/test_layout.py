"""Imports run one way, and the pure folders stay pure."""

import ast
from importlib.util import resolve_name

import pytest

from tests.helpers import ROOT

# Each may import those before it, and no other.
SUPERVISOR = """values options job result events history decide prompts process store workspace engine replay
api aio wrap batch land testing bench cli"""
HARNESSES = "errors keys parsing events closing calls verdict session_log reader conversation harness protocol"
PACKAGES = {"agentsup": ("supervisor", SUPERVISOR.split()), "agentsup_harnesses": ("harnesses", HARNESSES.split())}
EFFECTS = {"trio", "subprocess", "psutil", "rich", "os", "time", "random", "socket", "shutil"}


def imports(package):
    """For each import statement: the folder or module that has it, and what it names."""
    top = ROOT / PACKAGES[package][0]
    for path in (top / package).rglob("*.py"):
        parts = path.relative_to(top).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((parts[1], alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                yield from ((parts[1], f"{module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("package", PACKAGES)
def test_a_folder_imports_only_those_before_it(package):
    order = PACKAGES[package][1]
    wrong = set()
    for user, name in imports(package):
        top, _, rest = name.partition(".")
        used = rest.partition(".")[0]
        if top != package or used in (user, "", "__version__") or user.startswith("__"):
            continue
        allowed = order[: order.index(user)] if user in order or package == "agentsup" else order  # A CLI's folder.
        if used not in allowed:
            wrong.add(f"{user} imports {used}")
    assert wrong == set()


def test_the_harnesses_know_no_supervisor_and_have_no_effects():
    names = {name for _, name in imports("agentsup_harnesses")} - {"os.path.normpath"}
    assert {name.partition(".")[0] for name in names}.isdisjoint({"agentsup", *EFFECTS})


def test_the_pure_folders_have_no_effects():
    used = {name.partition(".")[0] for user, name in imports("agentsup") if user in ("history", "decide", "prompts")}
    assert "msgspec" in used and used.isdisjoint(EFFECTS)
