"""Who keeps a worker's state between its lives: the state topics, or, for the demo, nobody."""

from collections.abc import Iterator

from driftline.app.engine.results import Result
from driftline.app.engine.task import Task
from driftline.app.kafka.clients import Clients
from driftline.app.kafka.layout import Layout
from driftline.app.kafka.store import Restorer, Trimmer, check_partition_count, prepare_internal_topics
from driftline.app.kafka.transaction import Writer
from driftline.app.state.journal import Progress
from driftline.app.state.ledger import Ledger
from driftline.app.state.restoration import Restoration


class Keeper:
    """Keeps nothing: each task starts empty, from the earliest record."""

    def __init__(self, clients: Clients, layout: Layout) -> None:
        self._starting: list[int] = []

    def restore(self, task: Task, committed_position: int) -> None:
        self._starting.append(task.partition)

    def restored(self, timeout: float) -> Iterator[tuple[int, Progress | None]]:
        while self._starting:
            yield self._starting.pop(), None

    def cancel_restores(self) -> None:
        self._starting.clear()

    def keep(self, writer: Writer, partition: int, results: list[Result], progress: Progress) -> None:
        """Add a task's changes to the open transaction."""

    def position(self, partition: int) -> int:
        return 0

    def journal_bytes(self) -> int:
        return 0

    def tidy(self) -> None:
        """Housekeeping between transactions."""

    def forget(self, partition: int) -> None:
        pass


class TopicKeeper(Keeper):
    def __init__(self, clients: Clients, layout: Layout) -> None:
        check_partition_count(clients, layout)
        prepare_internal_topics(clients, layout)
        self._clients = clients
        self._restorer = Restorer(clients)
        self._ledgers: dict[int, Ledger] = {}
        self._trimmers: dict[int, Trimmer] = {}

    def restore(self, task: Task, committed_position: int) -> None:
        self._restorer.start(task.partition, Restoration(task.engine, task.partition), committed_position)

    def restored(self, timeout: float) -> Iterator[tuple[int, Progress | None]]:
        for partition, ledger in self._restorer.step(timeout):
            self._ledgers[partition], self._trimmers[partition] = ledger, Trimmer(self._clients, partition)
            yield partition, ledger.progress

    def cancel_restores(self) -> None:
        self._restorer.close()

    def keep(self, writer: Writer, partition: int, results: list[Result], progress: Progress) -> None:
        writer.write_state(partition, self._ledgers[partition].record(results, progress))

    def position(self, partition: int) -> int:
        return self._ledgers[partition].position

    def journal_bytes(self) -> int:
        return sum(ledger.journal_bytes for ledger in self._ledgers.values())

    def tidy(self) -> None:
        for partition, trimmer in self._trimmers.items():
            trimmer.step(self._ledgers[partition])

    def forget(self, partition: int) -> None:
        self._ledgers.pop(partition, None)
        self._trimmers.pop(partition, None)
