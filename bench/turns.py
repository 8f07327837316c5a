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

from bench.engines import Opener, Outputs, Run
from bench.models import Feeds

# Long enough for the last engine's idle threads to stop spinning.
_PAUSE_SECONDS = 0.4
_WARM_UP_RUNS = 2
_FEWEST_SAMPLES = 5
# Shorter calls are timed in groups that last this long, so that reading the clock does not count.
_SAMPLE_SECONDS = 0.002

_run: Run  # in a worker process, its one engine


@dataclass(frozen=True)
class Schedule:
    rounds: int
    turn_seconds: float


@dataclass(frozen=True)
class Timing:
    round_ms: list[float]  # each round's median
    outputs: Outputs  # of the last timed run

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


def seconds_per_call(run: Run, feeds: Feeds, calls: int = 1) -> tuple[float, Outputs]:
    """The mean of that many calls, and the last one's outputs."""
    start = time.perf_counter()
    for _ in range(calls):
        outputs = run(feeds)
    return (time.perf_counter() - start) / calls, outputs


def _take_turn(feeds: Feeds, seconds: float) -> tuple[float, Outputs]:
    seconds_per_call(_run, feeds, _WARM_UP_RUNS)
    calls = 1
    while calls * seconds_per_call(_run, feeds, calls)[0] < _SAMPLE_SECONDS:
        calls *= 2
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < _FEWEST_SAMPLES or time.perf_counter() < deadline:
        sample, outputs = seconds_per_call(_run, feeds, calls)
        times.append(sample)
    return 1000 * statistics.median(times), list(outputs)


def take_turns(
    engines: Mapping[str, tuple[Opener, Path]], feeds: Feeds, threads: int, schedule: Schedule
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
                ms, outputs[name] = workers[name].submit(_take_turn, feeds, schedule.turn_seconds).result()
                times[name].append(ms)
    return {name: Timing(times[name], outputs[name]) for name in names}
