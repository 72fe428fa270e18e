import json
import subprocess
import time
from xml.etree import ElementTree

import pytest

from agentsup import bench as figures
from agentsup.bench import recovery, scale, strategies
from agentsup.bench.faults import FAULTS, Scene
from agentsup.bench.trial import Trial, applies, play
from tests.helpers import HARNESSES, agentsup


@pytest.mark.parametrize(("turn", "fault"), list(enumerate(FAULTS)))
def test_agentsup_meets_each_fault(turn, fault):
    able = [harness for harness in HARNESSES if applies(fault, harness)]
    outcome = play(Trial("agentsup", able[turn % len(able)], fault), {})
    assert (outcome.struck, outcome.right, outcome.false_success, outcome.repeated, outcome.orphans) == (1, 1, 0, 0, 0)


def test_a_kill_after_the_start_comes_before_any_call_however_late_it_is(monkeypatch):
    kill = Scene.kill

    def late_kill(scene):
        time.sleep(0.2)
        kill(scene)

    monkeypatch.setattr(Scene, "kill", late_kill)
    outcome = play(Trial("retry-loop", "opencode", "kill-after-start"), {})
    assert (outcome.struck, outcome.launches, outcome.repeated) == (True, 2, 0)


def test_the_judge_catches_a_liar():
    outcome = play(Trial("", "codex", None), {}, lambda job, policy, state: True)
    assert outcome.false_success and not outcome.right


@pytest.mark.parametrize("fault", ["false-claim", "runaway", "ticket-failover"])
def test_a_bare_cli_does_not_meet_the_faults_that_need_a_supervisor(fault):
    outcome = play(Trial("no-retry", "claude", fault), {})
    assert outcome.struck and not outcome.right and outcome.false_success == (fault == "false-claim")


def test_the_judge_catches_repeated_work():
    assert play(Trial("retry-loop", "codex", "kill-mid-reply", at=3), {}).repeated == 2


def test_the_judge_catches_a_leak():
    def leaky(job, policy, state):
        subprocess.run("sleep 300 &", shell=True, env=job.env)
        return strategies.no_retry(job, policy, state)

    outcome = play(Trial("", "codex", None), {}, leaky)
    assert (outcome.right, outcome.orphans) == (True, 1)


def test_a_plan_is_seeded_and_the_same_for_each_strategy():
    plan = recovery.plan(["a", "b"], HARNESSES, ["stall", "mixed"], 22, 1, 3 / 44)
    assert plan == recovery.plan(["a", "b"], HARNESSES, ["stall", "mixed"], 22, 1, 3 / 44)
    assert [(t.harness, t.fault, t.at) for t in plan[::2]] == [(t.harness, t.fault, t.at) for t in plan[1::2]]
    mixed = [trial for trial in plan[::2] if trial.row == "mixed"]
    assert (sum(bool(trial.fault) for trial in mixed), len(mixed)) == (9, 132)


def test_the_interval_matches_published_values():
    assert (recovery.wilson(81, 263), recovery.wilson(0, 20)) == ((0.255, 0.366), (0, 0.161))


def test_the_command_reports_and_draws(stage):
    done = agentsup(stage, "bench", "recovery", "--trials=1", "--fault=kill-mid-reply", "--json", "--svg=chart.svg")
    report = json.loads(done.stdout)
    assert report["mode"] == "simulated" and [row["right"] for row in report["rows"][:4]] == [0, 1, 1, 1]
    assert "agentsup" in ElementTree.parse(stage.project / "chart.svg").getroot().itertext()


def test_a_target_is_judged_both_ways():
    verdicts = [figures.judged("", value, "", under=2).met for value in (1.9, 2, None)]
    assert [*verdicts, figures.judged("", 2.9, "", at_least=3).met] == [True, False, None, False]


def test_a_batch_killed_twice_finishes_every_job_once():
    tally = scale.play(jobs=24, at_once=6, seed=0, crash_rate=0.25)
    assert (tally.unfinished, tally.run_again, tally.orphans) == (0, 0, 0)
