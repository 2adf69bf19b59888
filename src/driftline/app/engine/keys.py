"""A task's keys: each one's learner and waiting records, in memory or paged out."""

import fnmatch
import functools
import itertools
from collections.abc import Iterator, MutableMapping
from concurrent import futures
from typing import Any

import msgspec
import numpy as np

from driftline.app.engine.events import Choice, LabelRecord
from driftline.app.engine.join import attach
from driftline.app.engine.scores import blank_scores
from driftline.app.engine.state import SLOT, Waiting, Watch
from driftline.app.engine.waiting import NEVER
from driftline.compiled import Array
from driftline.learners.contract import KERNELS, Model
from driftline.learners.registry import find_learner
from driftline.learners.schema import Label, Schema

KEY_OVERHEAD = 1500  # bytes: the Python objects, and what the allocator keeps beside each small array
_PARKED_OVERHEAD = 400
SHARD_PREFIX = b"\xffdriftline:ids:"  # not UTF-8, so that no key_field can spell it

NO_FEATURES = Schema.of()

_page_numbers = itertools.count()


def key_text(name: bytes) -> str:
    """Keys are bytes, and some producers write numbers in binary."""
    return name.decode(errors="backslashreplace")


def choose(choices: list[tuple[str, Choice]], name: bytes) -> Choice:
    """The learner of the first pattern that matches. The last matches every key."""
    for pattern, choice in choices[:-1]:
        if fnmatch.fnmatchcase(key_text(name), pattern):
            return choice
    return choices[-1][1]


class Key:
    """`watch` and `model` are there only while the key is in memory."""

    __slots__ = (
        "choice",
        "classes",
        "model",
        "name",
        "page",
        "parked",
        "schema",
        "spellings",
        "waiting",
        "watch",
    )
    model: Model
    watch: Watch

    def __init__(self, name: bytes, choice: Choice, waiting: Waiting) -> None:
        self.name = name
        self.choice = choice
        self.waiting = waiting
        self.schema = NO_FEATURES
        self.classes: list[Label] = []
        self.spellings = msgspec.json.encode(choice.learner) + b"\n"  # then each class as a JSON value and as a name
        self.parked: dict[int, LabelRecord] = {}
        self.page: int | None = None

    def add_class(self, label: Label) -> None:
        self.classes.append(label)
        value = msgspec.json.encode(label)
        self.spellings += b"%b\n%b:\n" % (value, value if isinstance(label, str) else b'"%b"' % value)

    def load(self, watch: bytes | memoryview, model: bytes | memoryview) -> None:
        self.watch = Watch.from_bytes(watch)
        self.model = find_learner(self.choice.learner).state.from_bytes(model)


@functools.lru_cache(maxsize=256)
def _blank(encoded_choice: bytes) -> tuple[Waiting, Watch, Model]:
    choice = msgspec.msgpack.decode(encoded_choice, type=Choice)
    learner, watch = find_learner(choice.learner), Watch()
    blank_scores(watch.scores, choice.score_window)
    return Waiting(), watch, learner.create(learner.parse(choice.parameters))


def new_key(name: bytes, choice: Choice) -> Key:
    waiting, watch, model = _blank(msgspec.msgpack.encode(choice))
    key = Key(name, choice, waiting.copy())
    key.watch, key.model = watch.copy(), model.copy()
    return key


class KeyTable:
    """Keys by name and by slot. `rows` is what kernels and array arithmetic see of them."""

    def __init__(self, pages: MutableMapping[int, tuple[bytes, bytes]]) -> None:
        self.slots: dict[bytes, int] = {}
        self.keys: list[Key] = []
        self.names: list[bytes] = []
        self.learners = np.empty(0, KERNELS)
        self.parked_bytes = 0
        self.running: futures.Future[bool] | None = None  # a kernel that is working on its keys
        self._rows = np.zeros(16, SLOT)
        self._learner_places: dict[str, int] = {}
        self._pages = pages

    def __len__(self) -> int:
        return len(self.slots)

    def __iter__(self) -> Iterator[Key]:
        return (self.keys[slot] for slot in self.slots.values())

    @property
    def rows(self) -> Array:
        return self._rows[: len(self.keys)]

    def put(self, key: Key) -> int:
        """Add a key, in the place of any that has its name."""
        slot = self.slots.get(key.name, len(self.keys))
        if slot < len(self.keys):
            self._forget(slot)
            self.keys[slot] = key
        else:
            self.keys.append(key)
            self.names.append(key.name)
            if slot == len(self._rows):
                self._rows = np.concatenate([self._rows, np.zeros_like(self._rows)])
        self.slots[key.name] = slot
        self.parked_bytes += sum(map(_parked_size, key.parked.values()))
        self._attach(slot)
        return slot

    def remove(self, name: bytes) -> None:
        self._forget(self.slots.pop(name))

    def park(self, key: Key, ticket: int, record: LabelRecord) -> None:
        key.parked[ticket] = record
        self.parked_bytes += _parked_size(record)

    def unpark(self, key: Key, ticket: int) -> LabelRecord:
        record = key.parked.pop(ticket)
        self.parked_bytes -= _parked_size(record)
        return record

    def page_out(self, slot: int) -> None:
        key, page = self.keys[slot], next(_page_numbers)
        self._pages[page] = key.watch.to_bytes(), key.model.to_bytes()
        key.page = page
        del key.watch, key.model
        row = self._rows[slot]
        row["watch"] = row["model"] = row["learned_bytes"] = 0

    def page_in(self, slot: int) -> Key:
        key = self.keys[slot]
        if key.page is not None:
            key.load(*self._pages.pop(key.page))
            key.page = None
            self._attach(slot)
        return key

    def learned(self, key: Key) -> tuple[Any, Any]:
        """A key's watch and model: as blocks, or as their bytes if it is paged out."""
        return (key.watch, key.model) if key.page is None else self._pages[key.page]

    def close(self) -> None:
        self.wait_for_kernel()
        for slot in self.slots.values():
            self._forget(slot)
        self.slots.clear()
        self.keys.clear()
        self.names.clear()

    def wait_for_kernel(self) -> None:
        """Another task's need for memory, or an error, can come at any time. All else waits for `Engine.finish`."""
        if self.running:
            futures.wait([self.running])

    def _attach(self, slot: int) -> None:
        key = self.keys[slot]
        learner, is_shard = self._place_of(key.choice.learner), key.name.startswith(SHARD_PREFIX)
        addresses = key.waiting.address, key.watch.address, key.model.address
        attach(self._rows, slot, *addresses, self.learners, learner, is_shard)

    def _forget(self, slot: int) -> None:
        key = self.keys[slot]
        if key.page is not None:
            del self._pages[key.page]
        self.parked_bytes -= sum(map(_parked_size, key.parked.values()))
        self._rows[slot] = 0
        self._rows[slot]["oldest"] = NEVER

    def _place_of(self, learner: str) -> int:
        if learner not in self._learner_places:
            self._learner_places[learner] = len(self.learners)
            self.learners = np.append(self.learners, np.array([find_learner(learner).kernels]))
        return self._learner_places[learner]


def _parked_size(record: LabelRecord) -> int:
    return _PARKED_OVERHEAD + len(record.value) + len(record.json or b"")
