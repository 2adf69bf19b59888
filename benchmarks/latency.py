"""From producing a record to its committed prediction reaching a consumer, and what an idle worker costs.

    python -m benchmarks.latency [--rate N] [--seconds N] [--learner NAME] [--only CASE ...]

The times include the producer's own batching, at the client's default of 5 ms. The case `no-worker` reads the
features straight back: that much is the producer's, the broker's and the consumer's.
"""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec
import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.load import Load, broker, compile_kernels, fresh_pipeline, parser
from tests.support.broker import Pipeline, Worker, wait_for

_TICK_SECONDS = 0.002
_SETTLING_SECONDS = 2
_SILENCE_SECONDS = 30
_REHEARSAL_SECONDS = 45  # a new broker is slow until its JVM has compiled the path of a transaction


class Case(NamedTuple):
    key_in_value: tuple[str, ...] = ()  # these topics' messages name their key in a field
    has_worker: bool = True


CASES = {
    "default": Case(),
    "routed": Case(("features", "labels")),
    "routed-labels-by-id": Case(("features",)),
    "no-worker": Case(has_worker=False),
}


class Due(NamedTuple):
    turn: int  # a record's number, or that of the record that a label is sent with
    topic: str
    key: bytes
    value: bytes


class Identified(msgspec.Struct, gc=False):
    id: str


_decode = msgspec.json.Decoder(Identified).decode


def schedule(load: Load, case: Case) -> Iterator[Due]:
    for topic, key, value, turn in load.tuples(start_time=0):
        if topic in case.key_in_value:
            value = b'%b,"owner":"%b"}' % (value[:-1], key)
        yield Due(turn, topic, _decode(value).id.encode() if case.key_in_value else key, value)


def send(pipeline: Pipeline, messages: list[Due], rate: int) -> np.ndarray:
    """When each record was handed to the producer."""
    properties = {"enable.idempotence": True, "delivery.report.only.error": True, "socket.nagle.disable": True}
    producer, sent_at, started = Producer(pipeline.client | properties), [], time.monotonic()
    for turn, topic, key, value in messages:
        if started + turn / rate > time.monotonic():
            producer.poll(0)  # or its delivery reports fill the queue
            time.sleep(_TICK_SECONDS + 1 / rate)
        if topic == "features":
            sent_at.append(time.monotonic())
        producer.produce(pipeline.prefix + topic, value, key)
    assert producer.flush(30) == 0
    return np.array(sent_at)


def receive(pipeline: Pipeline, topic: str, records: int) -> np.ndarray:
    """When each record's message arrived. Decoding waits until the end, to leave the cores to the worker."""
    properties = {"group.id": "reader", "enable.auto.commit": False, "isolation.level": "read_committed"}
    properties |= {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 5, "socket.nagle.disable": True}
    times, values = [], []
    with contextlib.closing(Consumer(pipeline.client | properties)) as consumer:
        numbers = range(pipeline.partitions)
        consumer.assign([TopicPartition(pipeline.prefix + topic, number, OFFSET_BEGINNING) for number in numbers])
        while len(values) < records:
            if (first := consumer.poll(_SILENCE_SECONDS)) is None:
                raise RuntimeError(f"only {len(values):,} of {records:,} records were answered")
            arrived = [message.value() for message in (first, *consumer.consume(10_000, 0)) if not message.error()]
            times += [time.monotonic()] * len(arrived)
            values += arrived
    seen_at = np.full(records, np.nan)
    seen_at[[int(_decode(value).id[1:]) for value in values]] = times
    return seen_at


def start_worker(pipeline: Pipeline, case: Case, learner: str) -> Worker:
    variables = {f"DRIFTLINE_{topic.upper()}_KEY_FIELD": "owner" for topic in case.key_in_value}
    worker = pipeline.start("--learner", learner, variables=variables)
    wait_for(lambda: is_ready(worker))
    return worker


def is_ready(worker: Worker) -> bool:
    with contextlib.suppress(OSError):  # it answers 503 until then
        return worker.get("/readyz") is not None
    return False


def run_case(address: str, case: Case, learner: str, rate: int, warm: float, seconds: float, idle: float) -> list[str]:
    load = Load(round(rate * (warm + seconds)))
    messages = sorted(schedule(load, case), key=lambda message: message.turn)
    with fresh_pipeline(address) as pipeline, ThreadPoolExecutor(1) as pool:
        usage = psutil.Process(start_worker(pipeline, case, learner).process.pid) if case.has_worker else None
        receiving = pool.submit(receive, pipeline, "predictions" if usage else "features", load.records)
        if usage:
            usage.cpu_percent()  # each call gives the share since the last
        sent_at = send(pipeline, messages, rate)
        shares = [f"{usage.cpu_percent():.0f}%"] if usage else ["", ""]
        delays = 1000 * (receiving.result() - sent_at)[round(rate * warm) :]
        if usage:
            time.sleep(_SETTLING_SECONDS)
            shares.append(f"{usage.cpu_percent(idle):.1f}%")
    percentiles = (f"{each:,.1f}" for each in np.percentile(delays, [50, 99, 100]))
    return [f"{load.records / np.ptp(sent_at):,.0f}", *percentiles, *shares]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rate", type=int, default=5000, help="records a second")
    options.add_argument("--seconds", type=float, default=10)
    options.add_argument("--warm-seconds", type=float, default=5)
    options.add_argument("--idle-seconds", type=float, default=10)
    options.add_argument("--learner", default="auto")
    options.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    given = options.parse_args()
    durations = given.warm_seconds, given.seconds, given.idle_seconds
    with broker() as address:
        compile_kernels(address, [given.learner])
        run_case(address, CASES["default"], given.learner, given.rate, _REHEARSAL_SECONDS, 1, 1)
        print("| Case | Records/s | p50, ms | p99, ms | Longest, ms | Worker's share of a core | When idle |")
        print(f"| --- |{' ---: |' * 6}", flush=True)
        for name in given.only:
            cells = run_case(address, CASES[name], given.learner, given.rate, *durations)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
