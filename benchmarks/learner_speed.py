"""The learners' bare test-then-train loops beside MOA's, in records per CPU second.

    python -m benchmarks.learner_speed [MOA_JAR]

Needs a Java development kit. With no jar, pip fetches the one in the capymoa wheel.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy import Stream, numbered, print_header, print_row, run
from driftline.compiled import Array

FEATURES = 10


class Race(NamedTuple):
    ours: str
    moa: str
    every: int  # one label in this many
    warm_up: int
    records: int


RACES = [
    Race("auto", "meta.AdaptiveRandomForest -s 100", 5, 25_000, 60_000),
    Race("kme", "meta.AccuracyUpdatedEnsemble", 5, 100_000, 400_000),
    Race("1nn", "lazy.kNN -k 1 -w 2000", 1, 4000, 24_000),
    Race("hoeffding-tree", "trees.HoeffdingTree", 1, 100_000, 400_000),
]


def turning_hyperplane(count: int) -> tuple[Array, Array]:
    """Uniform features, a linear boundary that turns slowly, and one label in ten flipped."""
    random = np.random.default_rng(0)
    records, (first, second) = random.random((count, FEATURES)), random.normal(size=(2, FEATURES))
    angle = np.arange(count) / 100_000
    side = np.cos(angle) * ((records - 0.5) @ first) + np.sin(angle) * ((records - 0.5) @ second)
    return records, ((side > 0) ^ (random.random(count) < 0.1)).astype(int)


def fetch_moa(folder: Path) -> Path:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    subprocess.run([*pip, "--dest", folder, "capymoa==0.15.1"], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return Path(wheel.extract("capymoa/jar/moa.jar", folder))


def time_moa(race: Race, records: Array, labels: Array, jar: Path, folder: Path) -> tuple[float, float]:
    table, driver = folder / "stream.csv", Path(__file__).with_name("MoaSpeed.java")
    np.savetxt(table, np.column_stack([records, labels]), "%.9g", ",")
    command = ["java", "-cp", jar, driver, table, race.moa, str(race.every), str(race.warm_up)]
    rate, accuracy = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-2:]
    return float(rate), float(accuracy)


def time_ours(race: Race, records: Array, labels: Array) -> tuple[float, float]:
    """The whole stream's time less the warm-up's, each the least of five."""
    seconds: dict[int, list[float]] = {race.warm_up: [], race.records: []}
    for count in [*seconds] * 5:
        stream = Stream(records[:count], numbered(labels[:count]), np.zeros(FEATURES))
        start = time.thread_time()
        right = run(stream, race.every, 0, race.ours, {}).right[race.warm_up :]
        seconds[count].append(time.thread_time() - start)
    return len(right) / (min(seconds[race.records]) - min(seconds[race.warm_up])), right.mean()


def print_speed(jar: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        jar = jar or fetch_moa(Path(folder))
        columns = "Learner", "Labels", "Records/s", "Accuracy", "MOA", "Records/s", "Accuracy", "Ratio"
        print_header(f"{FEATURES} features, one key", *columns)
        for race in RACES:
            records, labels = turning_hyperplane(race.records)
            rate, accuracy = time_ours(race, records, labels)
            moa_rate, moa_accuracy = time_moa(race, records, labels, jar, Path(folder))
            ours = race.ours, f"1 in {race.every}", f"{rate:,.0f}", 100 * accuracy
            print_row(*ours, race.moa, f"{moa_rate:,.0f}", 100 * moa_accuracy, f"{rate / moa_rate:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jar", nargs="?", type=Path)
    print_speed(parser.parse_args().jar)


if __name__ == "__main__":
    main()
