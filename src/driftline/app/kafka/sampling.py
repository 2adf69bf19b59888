"""A look at the latest records of a topic, without joining a group or committing anything."""

import contextlib
import time

from driftline.app.engine.records import Records, sizes_of
from driftline.app.kafka.clients import Clients
from driftline.app.kafka.reader import Reader, end_offsets, first_offsets
from driftline.app.kafka.topics import ADMIN_SECONDS

_MOST_BYTES = 200_000_000


def sample(clients: Clients, topic: str, partitions: int, count: int) -> Records:
    """About `count` records, spread over the partitions."""
    places, share = [(topic, partition) for partition in range(partitions)], count // partitions + 2
    firsts, ends, parts = first_offsets(clients, places), end_offsets(clients, places), []
    with contextlib.closing(Reader(clients)) as reader:
        for place in places:
            if ends[place] > firsts[place]:
                reader.start(place, max(firsts[place], ends[place] - share))
        deadline, size = time.monotonic() + ADMIN_SECONDS, 0
        while reader.reading and time.monotonic() < deadline and size < _MOST_BYTES:
            for place, fetched in reader.fetch(count, 0.1):
                if isinstance(fetched, Records):
                    parts.append(fetched)
                    size += int(sizes_of(fetched.values).sum())
                if not isinstance(fetched, Records) or fetched.offsets[-1] + 1 >= ends[place]:
                    reader.stop(place)
    return Records.join(parts)
