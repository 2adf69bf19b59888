"""One partition's keys, and batches of events run against them."""

import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import repeat
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from driftline.app.engine import outcome as notices
from driftline.app.engine.budget import Budget
from driftline.app.engine.events import EXPIRE, LABEL, RELEASE, Batch, BatchBuilder, Choice, LabelRecord, Terms
from driftline.app.engine.join import run_events
from driftline.app.engine.keys import Key, choose, new_key
from driftline.app.engine.monitor import MOST_EVIDENCE
from driftline.app.engine.outcome import DEFAULT_TICKET, DELAY_BOUNDS, NO_TICKET, Outcome
from driftline.app.engine.run import Run
from driftline.app.formats.classes import class_code
from driftline.compiled import Array, fit
from driftline.learners.schema import Label

_THREADS = ThreadPoolExecutor(min(os.cpu_count() or 1, 4), "kernel")  # the main thread could not keep more of them fed
_WORTH_A_THREAD = 200  # events

_ALERT_KINDS = {
    notices.FEATURE_DRIFT: "feature_drift",
    notices.CONCEPT_DRIFT: "concept_drift",
    notices.RECURRING_CONCEPT: "recurring_concept",
}
_UNMATCHED = {
    notices.LABEL_EXPIRED: "no record with this id was waiting within label_wait: the label is late or repeated",
    notices.LABEL_RELEASED: "no record with this id came before the memory budget ran out",
}


class Drift(NamedTuple):
    turn: int
    key: Key
    kind: str
    id_is_number: bool
    evidence: Array
    expired_at: int  # 0, unless it was raised as a record's wait ended


class Refusal(NamedTuple):
    key: Key
    record: LabelRecord
    reason: str
    detail: str


class Forward(NamedTuple):
    turn: int
    label: LabelRecord
    values: Array  # those of the record that it met


@dataclass
class Result:
    batch: Batch
    outcome: Outcome
    drifts: list[Drift] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    forwards: list[Forward] = field(default_factory=list)
    labels_used: dict[int, LabelRecord] = field(default_factory=dict)  # all that a replay needs of them
    parked_keys: Counter[bytes] = field(default_factory=Counter)

    def counts(self) -> Counter[tuple[str, str]]:
        outcome = self.outcome
        counts = Counter(("drift_alerts", drift.kind) for drift in self.drifts)
        counts.update(
            ("labels", "unmatched" if why == "unmatched_label" else "invalid") for _, _, why, _ in self.refusals
        )
        counts["labels", "learned"] = outcome.learned - outcome.defaulted
        counts["labels", "default"] = outcome.defaulted
        counts["label_lookups", "tried"] = int(np.count_nonzero(self.batch.events["kind"] == LABEL))
        counts["label_lookups", "matched"] = outcome.matched
        if self.batch.terms.forwarding:  # the task that has the records counts what becomes of them
            return counts
        for result in "true_positive", "false_positive", "false_negative":
            counts["positive_outcomes", result] = getattr(outcome, f"{result}s")
        counts["correct_predictions", ""] = outcome.correct
        counts["labels_not_after_features", ""] = outcome.not_after_features
        counts["repeated_ids", ""] = outcome.repeated
        counts["released_records", "expired"] = outcome.expired
        counts["released_records", "memory"] = outcome.released_early
        if outcome.matched:
            counts["label_delay_seconds", "sum"] = outcome.delay_seconds  # type: ignore[assignment]
            for bound, count in zip((*DELAY_BOUNDS, "+Inf"), outcome.delays.tolist(), strict=True):
                counts["label_delay_seconds", str(bound)] = count
        return counts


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
        run, table = self._begin(batch, replaying=False), self.table
        if len(batch.events) >= _WORTH_A_THREAD:
            table.running = _THREADS.submit(run_events, run, batch.events, batch.values, table.rows, table.learners)
        return run

    def finish(self, batch: Batch, run: Run) -> Result:
        table = self.table
        if table.running:
            table.running.result()
            table.running = None
        while not run_events(run, batch.events, batch.values, table.rows, table.learners):
            self.page_in(int(batch.events[run.event]["slot"]))
        result = Result(batch, run.outcome)
        if run.outcome.notice_count:
            self._follow_notices(result)
        self.budget.settle(table)
        return result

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

    def _follow_notices(self, result: Result) -> None:
        table, batch, outcome = self.table, result.batch, result.outcome
        raised, evidence = outcome.notices[: outcome.notice_count], outcome.evidence
        places = batch.events[["slot", "turn"]][raised["event"]].tolist()
        forwarded = outcome.probabilities if batch.terms.forwarding else np.empty(0)

        def label(key: Key, turn: int, ticket: int) -> LabelRecord:
            if ticket == DEFAULT_TICKET and batch.terms.default_label is not None:
                return LabelRecord("", batch.terms.default_label)
            if ticket != NO_TICKET:
                return key.parked[ticket]
            return result.labels_used.setdefault(turn, batch.label_at(turn))

        for (slot, turn), notice in zip(places, raised.tolist(), strict=True):
            key, (kind, _, ticket, id_is_number, start, count, expired_at) = table.keys[slot], notice
            if kind == notices.LABEL_PARKED:
                table.park(key, ticket, label(key, turn, NO_TICKET))
                result.parked_keys[key.name] += 1
            elif kind == notices.LABEL_JOINED:
                table.unpark(key, ticket)
            elif kind in _UNMATCHED:
                result.refusals.append(Refusal(key, table.unpark(key, ticket), "unmatched_label", _UNMATCHED[kind]))
            elif kind == notices.FORWARD:
                result.forwards.append(Forward(turn, label(key, turn, ticket), forwarded[start : start + count]))
            elif kind == notices.NEW_CLASS:
                key.add_class(label(key, turn, ticket).label)
            elif kind == notices.TOO_MANY_CLASSES:
                detail = f"this key has reached the limit of {batch.terms.max_classes} classes"
                result.refusals.append(Refusal(key, label(key, turn, ticket), "too_many_classes", detail))
            else:
                rows = evidence[start : start + count]
                result.drifts.append(Drift(turn, key, _ALERT_KINDS[kind], id_is_number, rows, expired_at))
        result.drifts.sort(key=attrgetter("turn"))
        result.forwards.sort(key=attrgetter("turn"))
