"""One partition's keys, and batches of events run against them."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np

from driftline.app.engine.budget import Budget
from driftline.app.engine.events import EXPIRE, RELEASE, Batch, BatchBuilder, Choice, Terms
from driftline.app.engine.join import run_events
from driftline.app.engine.keys import Key, choose, new_key
from driftline.app.engine.monitor import MOST_EVIDENCE
from driftline.app.engine.results import Result, follow_notices
from driftline.app.engine.run import Run
from driftline.app.formats.classes import class_code
from driftline.compiled import Array, fit
from driftline.learners.schema import Label

_THREADS = ThreadPoolExecutor(min(os.cpu_count() or 1, 4), "kernel")  # the main thread could not keep more of them fed
_WORTH_A_THREAD = 200  # events


def _code(label: Label | None) -> float:
    return np.nan if label is None else class_code(label)


class Engine:
    """With `auditing`, each outcome also says what was guessed for each record, for a backtest's scores."""

    def __init__(self, budget: Budget, auditing: bool = False) -> None:
        self.budget = budget
        self._auditing = auditing
        self.table = budget.new_table()

    def close(self) -> None:
        self.budget.drop_table(self.table)

    def put(self, key: Key) -> int:
        self.budget.make_room()
        slot = self.table.put(key)
        self.budget.charge(self.table, slot)
        return slot

    def enrol(self, names: list[bytes], choices: list[tuple[str, Choice]], new_keys: dict[bytes, Choice]) -> Array:
        """The slots of these keys. New ones are created, and noted in `new_keys`."""
        known = self.table.slots
        slots = np.fromiter(map(known.get, names, repeat(-1)), np.int32, len(names))
        for place in np.flatnonzero(slots < 0).tolist():
            if (name := names[place]) not in known:
                new_keys[name] = choose(choices, name)
                self.put(new_key(name, new_keys[name]))
            slots[place] = known[name]
        return slots

    def page_in(self, slot: int) -> Key:
        self.budget.make_room()
        key = self.table.page_in(slot)
        self.budget.charge(self.table, slot)
        return key

    def run(self, batch: Batch, replaying: bool = False) -> Result:
        return self.finish(batch, self._begin(batch, replaying))

    def start(self, batch: Batch) -> Run:
        """Let a large batch run on another core. Leave this engine alone until `finish`."""
        run = self._begin(batch, replaying=False)
        if len(batch.events) >= _WORTH_A_THREAD and self.budget.allows_threads:
            self.table.running = _THREADS.submit(self._advance, batch, run)
        return run

    def finish(self, batch: Batch, run: Run) -> Result:
        table = self.table
        if table.running:
            table.running.result()
            table.running = None
        while not self._advance(batch, run):  # all of a small batch, or what follows a key that is paged out
            self.page_in(int(batch.events[run.event]["slot"]))
        result = Result(batch, run.outcome)
        if run.outcome.notice_count:
            follow_notices(result, table)
        self.budget.settle(table)
        return result

    def _advance(self, batch: Batch, run: Run) -> bool:
        """As a method it keeps the keys' memory alive, even if an error has dropped the engine meanwhile."""
        return run_events(run, batch.events, batch.values, self.table.rows, self.table.learners)

    def _begin(self, batch: Batch, replaying: bool) -> Run:
        terms, table = batch.terms, self.table
        for name, schema in batch.new_schemas.items():
            table.keys[table.slots[name]].schema = schema
        self.budget.tick += 1
        run = Run(
            label_wait=terms.label_wait,
            max_classes=terms.max_classes,
            default_code=_code(terms.default_label),
            positive_code=_code(terms.positive_label),
            threshold=terms.threshold,
            forwarding=terms.forwarding,
            replaying=replaying,
            tick=self.budget.tick,
        )
        outcome = run.outcome
        outcome.turns = 0 if replaying else int(batch.events["turn"].max(initial=-1)) + 1
        outcome.audited_turns = outcome.turns if self._auditing and not terms.forwarding else 0
        outcome.evidence_capacity = MOST_EVIDENCE
        fit(run)
        return run

    def tidy(self, terms: Terms, clock: int) -> Iterator[Result]:
        """Expire what has waited too long under keys that are quiet, and shed what memory cannot hold."""
        rows = self.table.rows
        overdue = np.flatnonzero((rows["oldest"] < clock - terms.label_wait) & (rows["is_shard"] == terms.forwarding))
        if len(overdue):
            builder = BatchBuilder(terms)
            builder.add(EXPIRE, 0, overdue, 0)["clock"] = clock
            yield self.run(builder.build())
        if overflow := self.budget.overflow(self.table, terms.forwarding):
            yield self.release(terms, clock, *overflow)

    def release(self, terms: Terms, clock: int, slots: Array, counts: Array) -> Result:
        """End the wait of each slot's oldest. `counts` has a row for each: how many records, and how many labels."""
        builder = BatchBuilder(terms)
        builder.add(RELEASE, 0, slots, 2, counts.ravel().astype(np.float64))["clock"] = clock
        return self.run(builder.build())
