"""All that follows from the one declaration of an option."""

import json

import pytest

from agentsup import Job, Policy, UsageError, run_sync
from agentsup.cli import Parser, flags
from agentsup.options import OPTIONS
from agentsup.testing import Say
from agentsup.values import SWITCH
from tests.helpers import agentsup, in_turn

IN_CONFIG = [name for name, option in OPTIONS.items() if option.in_config and option.section]


def given(*words):
    parser = Parser("agentsup", "")
    flags.add_options(parser)
    return flags.given(parser.parse_args(words))


def test_every_field_but_the_environment_is_an_option():
    assert {*Job.__struct_fields__, *Policy.__struct_fields__} - set(OPTIONS) == {"env"}


@pytest.mark.parametrize("name", IN_CONFIG)
def test_whatever_the_config_file_sets_has_a_flag_that_undoes_it(name):
    option = OPTIONS[name]
    (value,) = given(f"--no-{name.replace('_', '-')}").values()
    assert (tuple(value) if option.kind.repeatable else value) == (False if option.kind is SWITCH else option.default)


def test_a_list_that_is_switched_off_can_be_begun_anew():
    assert given("--verify=a", "--no-verify", "--verify=b") == {"verify": ["b"]}
    assert given("--no-verify") == {"verify": []}


def test_flags_switch_off_the_config_files_check_cap_and_notice(stage):
    stage.model = in_turn(Say("Done."))
    config = stage.root / "config.toml"
    config.write_text('verify = ["false"]\nverify-rounds = 0\nmax-tokens = 5000\nnotify = "touch notified"\n')
    assert agentsup(stage, "run", "codex", "Go.", "--config", config, "--no-notify").returncode == 1
    assert not (stage.project / "notified").exists()
    assert agentsup(stage, "run", "cursor", "Go.", "--config", config, "--no-verify").returncode == 2
    done = agentsup(stage, "run", "cursor", "Go.", "--config", config, "--no-verify", "--no-max-tokens", "--json")
    assert (done.returncode, json.loads(done.stdout)["verified"]) == (0, None)


def test_the_help_has_each_default_as_it_would_be_typed(stage):
    help = " ".join(agentsup(stage, "run", "--help").stdout.split())
    for text in ("without progress (default: 15m)", "tool runs (default: 1h)", "(default: 2G)", "model (default: 8)"):
        assert text in help


@pytest.mark.parametrize("policy", [Policy(max_attempts=0), Policy(idle_timeout=0), Policy(rollback="\0")])
def test_the_bounds_hold_for_the_python_api_too(stage, policy):
    with pytest.raises(UsageError, match=r"^[a-z_]+ is"):
        run_sync(stage.job("codex", "Go."), policy=policy)
    assert stage.launches() == []
