"""What a batch has cost, over all the times that it was run. All of it blocks."""

import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from agentsup_harnesses.events import Usage

from ..engine.admission import check_cap
from ..history.usage import UNKNOWN_COST, Cost, cost_of, prices_of
from ..job import targets
from ..options import PriceTable
from ..result import Result
from ..store.follow import history_of, usage_of
from ..store.home import StoreError
from ..store.runs import by_id
from .jobs import BatchEntry
from .state import BatchState, JobRecord

_TO_GO_ON = "give its model a price under [prices] in the config file, or leave out --total-cost"


def usage_of_job(state: BatchState, record: JobRecord, prices: PriceTable) -> Usage | None:
    """Over all its runs; None if there is no telling. Its run is read if that can give an estimate."""
    usage = record.usage or (record.result.usage if record.result else None)
    run = by_id(state.home, record.run_id)
    if not usage or usage.estimated_cost_usd is None:
        has_launched = run.attempt(1).exists()  # Asked first, since the run may begin meanwhile.
        with suppress(StoreError):
            if run.begun():
                usage = usage_of(run, prices)
            elif not usage and run.path.exists() and not has_launched:
                usage = Usage()
    if usage and record.usage_before:
        return record.usage_before + usage
    return usage


def with_estimate(state: BatchState, record: JobRecord, prices: PriceTable) -> JobRecord:
    """So that the cost of a job that has ended outlasts its run."""
    return replace(record, usage=usage_of_job(state, replace(record, usage_before=None), prices))


def check_enforceable(entry: BatchEntry, limit: float) -> None:
    for target in targets(entry.job):
        check_cap(entry.job, replace(entry.policy, max_cost=limit), target, "--total-cost")


class Account:
    """It counts by the jobs' ids, so that editing a line does not undo what its job has spent."""

    def __init__(self, state: BatchState, entries: Sequence[BatchEntry], prices: PriceTable) -> None:
        self._state = state
        self._prices = prices
        self._names = {entry.key: str(entry.id) for entry in entries}
        self._in_file = set(self._names)
        self._names |= {key: str(record.id) for key, record in state.superseded(entries)}
        self._costs: dict[str, Cost] = {}
        self._usd = 0.0  # Their sum.
        self._unpriced: set[str] = set()
        self._offset = state.saved_since(0)[1]
        self._may_change = state.keys()
        self._lock = threading.Lock()

    def refresh(self, running_here: Collection[str] = ()) -> None:
        """Reads the jobs that have been saved since, and those that another process is running."""
        with self._lock:
            saved, self._offset = self._state.saved_since(self._offset)
            stale = (self._may_change | saved) & self._names.keys()
            self._may_change = stale.intersection(running_here)
            for key in stale.difference(running_here):
                cost = self._cost(key)
                self._usd += cost.usd - self._costs.get(key, Cost()).usd
                self._costs[key] = cost
                self._unpriced = self._unpriced | {key} if cost.unpriced else self._unpriced - {key}

    def total(self) -> Cost:
        self.refresh()
        return sum(self._costs.values(), Cost())

    def why_stop(self, limit: float, running_here: Mapping[str, float]) -> str | None:
        """`running_here` has what those jobs have cost so far. This alone does not block."""
        for key in self._unpriced.difference(running_here):
            problem = f"--total-cost cannot be enforced: what job {self._names[key]} has cost is not known"
            return f"{problem}, so the batch stops; {_TO_GO_ON}"
        more = sum(max(usd - self._costs.get(key, Cost()).usd, 0) for key, usd in running_here.items())
        if round(self._usd + more, 10) >= limit:
            return f"the --total-cost of ${limit:g} is spent, so the batch stops; a higher one takes it up again"
        return None

    def _cost(self, key: str) -> Cost:
        try:
            record = self._state.load(key)
        except StoreError:
            return UNKNOWN_COST
        if not record:
            return Cost()
        if not record.result and by_id(self._state.home, record.run_id).owner():
            self._may_change.add(key)
        usage = usage_of_job(self._state, record, self._prices)
        cost = cost_of(usage) if usage else UNKNOWN_COST
        if not record.result or (record.result.status == "cancelled" and key in self._in_file):
            return self._priced_so_far(record) if cost.unpriced else cost
        return cost + UNKNOWN_COST if _has_worked_unseen(record.result, cost) else cost

    def _priced_so_far(self, record: JobRecord) -> Cost:
        """Until a job has ended, its session log may yet name its model, or its CLI report a cost."""
        run = by_id(self._state.home, record.run_id)
        with suppress(StoreError):
            if run.begun():
                history = history_of(run, prices_of({**run.start().policy.prices, **self._prices}))
                known = sum(map(cost_of, history.usages()), cost_of(record.usage_before or Usage()))
                return replace(known, unpriced=False)
        return UNKNOWN_COST


def _has_worked_unseen(result: Result, cost: Cost) -> bool:
    if cost.is_whole:
        return False
    if cost.usd:  # A CLI's own figure leaves out a whole attempt if that was killed.
        return not cost.is_estimate
    return bool(result.text)  # As when the CLI reports no usage, and its session log could not be read.
