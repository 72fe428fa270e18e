"""The halving, on a workbench whose commits are just the names of the jobs in them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from trio import run

from agentsup.land.plan import Candidate, FailedCheck, LandingPlan, Place, PlacedCheck
from agentsup.workspace.merges import Merge

PLACE = Place(".", None, True, (), ())
CHECK = PlacedCheck("make test", PLACE)


class Bench:
    """Each of `bad` and of `conflicts` is a set of jobs that cannot all be in one commit."""

    def __init__(self, bad=(), conflicts=()):
        self.bad, self.conflicts, self.tried = bad, conflicts, set()

    def has_any(self, commit, groups):
        return any(set(map(str, group)) <= set(commit.split()) for group in groups)

    async def merge(self, tip, candidate):
        commit = f"{tip} {candidate.name}"
        return Merge(commit, ("file",) * self.has_any(commit, self.conflicts))

    async def first_failure(self, commit, checks):
        self.tried.add(commit)
        return FailedCheck(CHECK, "fails") if self.has_any(commit, self.bad) else None

    async def check_files(self, candidate, checks):
        return ()


def decided(bench, count):
    plan = LandingPlan(bench, "main", [], [])
    run(plan.decide, [Candidate(str(number), "", "", PLACE, (CHECK,)) for number in range(count)])
    return plan


def test_twenty_good_branches_cost_one_check():
    bench = Bench()
    assert (len(decided(bench, 20).accepted), len(bench.tried)) == (20, 1)


@pytest.mark.parametrize("bad", range(20))
def test_one_bad_among_them_costs_at_most_ten(bad):
    bench = Bench([{bad}])
    assert [each.name for each in decided(bench, 20).rejected] == [str(bad)] and len(bench.tried) <= 10


GROUPS = st.lists(st.sets(st.integers(0, 7), min_size=1, max_size=3), max_size=4)


@given(GROUPS, GROUPS)
def test_the_tip_has_passed_and_no_job_is_left_out_that_could_go_in(bad, conflicts):
    bench = Bench(bad, conflicts)
    plan = decided(bench, 8)
    assert len(plan.accepted) + len(plan.rejected) == 8
    assert plan.tip in {"main", *bench.tried} and not bench.has_any(plan.tip, bad + conflicts)
    assert all(bench.has_any(f"{plan.tip} {each.name}", bad + conflicts) for each in plan.rejected)
