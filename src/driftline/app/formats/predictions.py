"""Predictions as the JSON that their topic carries.

A library spells each column of values in one call. A kernel then copies those pieces into place.
"""

from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np
import orjson

from driftline.app.engine.keys import KeyTable
from driftline.app.engine.outcome import Outcome
from driftline.app.engine.records import Texts
from driftline.compiled import Array, entry, inline
from driftline.compiled.memory import array_at

_FIXED = (
    b'{"id":',
    b',"prediction":',
    b',"probabilities":{',
    b'},"learner":',
    b',"labels_seen":',
    b',"timestamp":',
    b"null",
)
_ID, _PREDICTION, _PROBABILITIES, _LEARNER, _LABELS_SEEN, _TIMESTAMP, _NULL = range(len(_FIXED))
_FIXED_LINES = b"\n".join(_FIXED) + b"\n"

_STRIDE = 16  # bytes that are copied at once. The next piece overwrites those that were too many
_STRETCH = np.dtype([("bytes", "u1", _STRIDE)])

_lines = msgspec.json.Encoder().encode_lines


class _Pieces(NamedTuple):
    text: Array
    breaks: Array  # piece i lies between breaks i and i + 1


def _split(parts: list[bytes | memoryview], ending: bytes) -> _Pieces:
    text = np.frombuffer(b"".join([ending, *parts, bytes(_STRIDE)]), np.uint8)
    return _Pieces(text, np.flatnonzero(text == ord(ending)))


def _spell(*columns: Array) -> _Pieces:
    arrays = (orjson.dumps(column, option=orjson.OPT_SERIALIZE_NUMPY) for column in columns)
    return _split([part for array in arrays for part in (memoryview(array)[1:-1], b",")], b",")


def encode_predictions(
    outcome: Outcome, turns: Array, table: KeyTable, slots: Array, ids: list[str | int], timestamps: Array
) -> Texts:
    made, used = outcome.predictions.take(turns), np.flatnonzero(np.bincount(slots))
    spellings = list(map(attrgetter("spellings"), map(table.keys.__getitem__, used.tolist())))
    words = _split([_FIXED_LINES, _lines(ids), *spellings], b"\n")
    probabilities = outcome.probabilities[: outcome.probability_count].astype(np.float32)  # more digits would be noise
    numbers = _spell(made["labels_seen"].copy(), timestamps, probabilities)

    sizes, learner_words = np.zeros((2, len(table.keys)), np.int64)
    sizes[used] = np.fromiter(map(len, spellings), np.int64, len(spellings))
    starts = words.breaks[len(_FIXED) + len(ids)] + np.cumsum(sizes[used]) - sizes[used]
    learner_words[used] = np.searchsorted(words.breaks, starts)
    room = len(words.text) + len(numbers.text) + int(sizes[slots].sum()) + len(made) * len(_FIXED_LINES)
    out, lengths = np.empty(room, np.uint8), np.empty(len(made), np.int64)
    written = _stitch(words, numbers, made, learner_words[slots], timestamps >= 0, out, lengths)
    return Texts(out[:written].data, lengths)


@inline
def _copy(pieces: _Pieces, piece: int, out: Array, at: int) -> int:
    start, stop = pieces.breaks[piece] + 1, pieces.breaks[piece + 1]
    source, target = np.intp(pieces.text.ctypes.data) + start, np.intp(out.ctypes.data) + at
    for done in range(0, stop - start, _STRIDE):
        array_at(target + done, 1, _STRETCH)[0] = array_at(source + done, 1, _STRETCH)[0]
    return at + stop - start


@inline
def _field(words: _Pieces, name: int, pieces: _Pieces, piece: int, out: Array, at: int) -> int:
    return _copy(pieces, piece, out, _copy(words, name, out, at))


@entry
def _stitch(
    words: _Pieces, numbers: _Pieces, made: Array, learner_words: Array, is_dated: Array, out: Array, lengths: Array
) -> int:
    """The words are the fixed ones, the ids and the keys' spellings. The numbers are the counts of labels, the
    timestamps and the probabilities.
    """
    count, at = len(made), 0
    for i in range(count):
        prediction, learner, start = made[i], learner_words[i], at
        label = learner + 1 + 2 * prediction["predicted"] if prediction["classes"] else _NULL
        at = _field(words, int(_ID), words, len(_FIXED) + i, out, at)
        at = _field(words, int(_PREDICTION), words, label, out, at)
        at = _copy(words, int(_PROBABILITIES), out, at)
        for number in range(prediction["classes"]):
            at = _field(words, learner + 2 + 2 * number, numbers, 2 * count + prediction["start"] + number, out, at)
            out[at], at = ord(","), at + 1
        at -= prediction["classes"] > 0
        at = _field(words, int(_LEARNER), words, learner, out, at)
        at = _field(words, int(_LABELS_SEEN), numbers, i, out, at)
        at = _copy(words, int(_TIMESTAMP), out, at)
        at = _copy(numbers, count + i, out, at) if is_dated[i] else _copy(words, int(_NULL), out, at)
        out[at], at = ord("}"), at + 1
        lengths[i] = at - start
    return at
