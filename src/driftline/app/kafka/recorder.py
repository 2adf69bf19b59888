"""Reading a range of the input topics, without joining a group or committing anything."""

import contextlib
import sys
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from confluent_kafka.admin import OffsetSpec

from driftline.app.engine.order import NEVER
from driftline.app.engine.records import Records
from driftline.app.formats.files import STANDARD_STREAM, compressed
from driftline.app.formats.recording import encode_records
from driftline.app.kafka.clients import Clients, connected
from driftline.app.kafka.layout import find_layout
from driftline.app.kafka.reader import End, Lost, Place, Reader, end_offsets, first_offsets, list_offsets
from driftline.app.settings import Settings
from driftline.errors import DriftlineError

_POLL_RECORDS = 10_000
_FRAME_BYTES = 1 << 20
_FRAME_SECONDS = 0.5
_SILENT_SECONDS = 60


@dataclass(frozen=True)
class Range:
    """Starts are included and ends are not. Times are in ms, and offsets hold for every partition."""

    since: int | None = None
    until: int | None = None
    from_offset: int | None = None
    to_offset: int | None = None
    follow: bool = False


def bounds(clients: Clients, wanted: Range) -> dict[Place, range]:
    layout, topics = find_layout(clients), clients.settings.input_topics
    counts = layout.partitions, layout.label_partitions
    places = [(topic, partition) for topic, count in zip(topics, counts, strict=True) for partition in range(count)]
    firsts, ends = first_offsets(clients, places), end_offsets(clients, places)

    def at(moment: int) -> dict[Place, int]:
        found = list_offsets(clients, places, OffsetSpec.for_timestamp(moment))
        return {place: ends[place] if offset < 0 else offset for place, offset in found.items()}

    starts = firsts if wanted.since is None else at(wanted.since)
    stops = at(wanted.until) if wanted.until is not None else dict.fromkeys(places, NEVER) if wanted.follow else ends
    last = NEVER if wanted.to_offset is None else wanted.to_offset
    return {
        place: range(min(max(starts[place], wanted.from_offset or 0), ends[place]), min(stops[place], last))
        for place in places
    }


def read_range(
    clients: Clients, ranges: dict[Place, range], follow: bool, stop: threading.Event
) -> Generator[tuple[str, Records]]:
    """Committed records only. While there are none it yields empty ones, so that the caller can flush."""
    with contextlib.closing(Reader(clients)) as reader:
        for place, offsets in ranges.items():
            if offsets:
                reader.start(place, offsets.start)
        heard_at = time.monotonic()
        while reader.reading and not stop.is_set():
            for place, fetched in reader.fetch(_POLL_RECORDS, 0.1):
                end = ranges[place].stop
                if isinstance(fetched, Lost):
                    raise DriftlineError(f"records of {place[0]!r} partition {place[1]} aged out while being read")
                if isinstance(fetched, End):
                    is_done = not follow or fetched.offset >= end
                else:
                    yield place[0], fetched[: np.searchsorted(fetched.offsets, end)]
                    is_done = fetched.offsets[-1] + 1 >= end
                if is_done:
                    reader.stop(place)
                heard_at = time.monotonic()
            if not follow and time.monotonic() - heard_at > _SILENT_SECONDS:
                raise DriftlineError(f"Kafka has sent nothing for {_SILENT_SECONDS} s, so the range is incomplete")
            yield "", Records()


def write_recording(fetched: Iterator[tuple[str, Records]], file: IO[bytes], path: Path) -> Counter[str]:
    """Whole lines in whole compressed frames, so that what is on disk can be read at any moment."""
    counts, lines, written_at = Counter[str](), bytearray(), time.monotonic()
    try:
        for topic, records in fetched:
            counts[topic] += len(records)
            lines += encode_records(topic, records)
            if len(lines) > _FRAME_BYTES or (lines and time.monotonic() - written_at > _FRAME_SECONDS):
                frame, lines, written_at = compressed(bytes(lines), path), bytearray(), time.monotonic()
                file.write(frame)
                file.flush()
    finally:
        file.write(compressed(bytes(lines), path))
        file.flush()
    return counts


def record(settings: Settings, wanted: Range, path: Path, stop: threading.Event) -> Counter[str]:
    with connected(settings) as clients:
        fetched = read_range(clients, bounds(clients, wanted), wanted.follow, stop)
        with contextlib.nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else path.open("wb") as file:
            return write_recording(fetched, file, path)
