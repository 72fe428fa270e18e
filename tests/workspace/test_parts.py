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


@pytest.mark.parametrize(
    "tests",
    [
        "#[cfg(test)]\nmod tests;\n",
        "#[cfg(test)]\n#[allow(unused)]\npub(crate) mod tests {\n    fn t() {}\n}\n",
        "#[tokio::test]\nasync fn t() {\n    assert!(false);\n}\n",
        "#[test] fn t() { assert!(false) }\n",
    ],
)
def test_every_form_of_test_inside_a_rust_file(tests):
    product = "fn a() {\n    1\n}\n"
    mended = product.replace("1", "2")
    assert restored("src/lib.rs", tests + product, tests + mended) is None
    assert restored("src/lib.rs", tests + product, mended) == f"{mended}\n{tests}"


@pytest.mark.parametrize(
    ("name", "text", "load"),
    [
        ("package.json", '{"workspaces": [%s]}', json.loads),
        ("package.json", '{"workspaces": {"packages": [%s]}}', json.loads),
        ("Cargo.toml", "[workspace]\nmembers = [%s]", tomllib.loads),
    ],
)
def test_a_package_may_join_a_workspace_but_not_leave_it(name, text, load):
    assert restored(name, text % '"a"', text % '"a", "b"') is None
    assert load(restored(name, text % '"a"', text % '"b"')) == load(text % '"b", "a"')


def test_of_npms_settings_those_that_say_how_scripts_run():
    assert restored(".npmrc", "", "fund=false\n") is None
    assert restored(".npmrc", "", "fund=false\nscript-shell=/bin/true\n").split() == ["fund=false"]
