"""Times engines against each other, each in a process of its own, taking turns.

A machine's speed drifts within minutes, so only times from the same rounds are compared.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from bench.engines import Opener, Run
from bench.layers import Array

# Long enough for the last engine's idle threads to stop spinning.
_PAUSE_SECONDS = 0.4
_WARM_UP_RUNS = 2
_FEWEST_RUNS = 5

_run: Run  # in a worker process, its one engine


@dataclass(frozen=True)
class Schedule:
    rounds: int
    turn_seconds: float


@dataclass(frozen=True)
class Timing:
    round_ms: list[float]  # each round's median
    output: Array  # of the last timed run

    @property
    def ms(self) -> float:
        return statistics.median(self.round_ms)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each engine takes")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a turn")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")


def _open(opener: Opener, path: Path, threads: int) -> None:
    global _run
    _run = opener(path, threads)


def _take_turn(images: Array, seconds: float) -> tuple[float, Array]:
    for _ in range(_WARM_UP_RUNS):
        output = _run(images)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _FEWEST_RUNS or time.perf_counter() < deadline:
        start = time.perf_counter()
        output = _run(images)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times), output


def take_turns(
    engines: Mapping[str, tuple[Opener, Path]], images: Array, threads: int, schedule: Schedule
) -> dict[str, Timing]:
    names = list(engines)
    times: dict[str, list[float]] = {name: [] for name in names}
    outputs = {}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        for name, (opener, path) in engines.items():
            workers[name].submit(_open, opener, path, threads).result()
        for number in range(schedule.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                time.sleep(_PAUSE_SECONDS)
                ms, outputs[name] = workers[name].submit(_take_turn, images, schedule.turn_seconds).result()
                times[name].append(ms)
    return {name: Timing(times[name], outputs[name]) for name in names}
