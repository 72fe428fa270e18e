"""In a file that does several jobs, only the part that drives the tests counts."""

import json
import tomllib

import pytest

from agentsup.workspace import parts

PACKAGE = {"scripts": {"test": "npm run unit", "unit": "jest", "start": "node ."}, "dependencies": {}}
RUST = (
    "fn a() -> u8 { 1 }\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn t() {\n        assert!(a() == 2);\n    }\n}\n"
)


def restored(name, before, after, commands="npm test"):
    return parts.restorer_for(name)(before, after, commands)


@pytest.mark.parametrize(
    ("scripts", "counts"), [({"start": "x", "new": "x"}, False), ({"unit": "true"}, True), ({"pretest": "x"}, True)]
)
def test_the_scripts_that_the_check_reaches(scripts, counts):
    after = {"scripts": PACKAGE["scripts"] | scripts, "dependencies": {"new": "1"}}
    text = restored("web/package.json", json.dumps(PACKAGE), json.dumps(after))
    assert (text and json.loads(text)) == (PACKAGE | {"dependencies": {"new": "1"}} if counts else None)


def test_the_tables_of_a_runner():
    before = '[project]\nversion = "1"\n[tool.pytest.ini_options]\naddopts = "-q"\n'
    assert restored("pyproject.toml", before, before.replace('"1"', '"2"')) is None
    after = before.replace('"1"', '"2"').replace("-q", "--co")
    assert tomllib.loads(restored("pyproject.toml", before, after)) == tomllib.loads(before.replace('"1"', '"2"'))
    assert "tool:pytest" not in restored("setup.cfg", "[metadata]\n", "[metadata]\n[tool:pytest]\naddopts = --co\n")


def test_the_tests_inside_a_rust_file():
    assert restored("src/lib.rs", RUST, RUST.replace("{ 1 }", "{ 2 }")) is None
    text = restored("src/lib.rs", RUST, RUST.replace("{ 1 }", "{ 3 }").replace("== 2", "== 3"))
    assert "{ 3 }" in text and "== 2" in text and "== 3" not in text


def test_a_build_file_counts_only_if_its_tests_are_touched():
    before = "<dependencies>\n</dependencies>\n"
    assert restored("pom.xml", before, before + "<dependency>junit</dependency>\n") is None
    assert restored("pom.xml", before, before + "<skipTests>true</skipTests>\n") == before
