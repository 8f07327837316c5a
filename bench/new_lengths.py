"""Compares a runner's first run at a length that it has not seen with a repeat of that run."""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import castiron
from bench import report
from bench.engines import Run, open_onnxruntime, require_match
from bench.models import MODELS, Feeds, Model
from bench.turns import seconds_per_call

_REPEATS = 3
# The runner starts between the two: the longer lengths need more memory than it has had.
_START = 64
_LENGTHS = {"longer": (77, 90, 103, 128, 141), "shorter": (59, 17, 48, 33, 26)}


@dataclass(frozen=True)
class Result:
    model: str
    threads: int
    kind: str  # whether each length is longer than all before it
    ratios: dict[int, float]  # by length: the first run's time over a repeat's


def _first_over_repeat(run: Run, feeds: Feeds) -> float:
    first, *repeats = (seconds_per_call(run, feeds)[0] for _ in range(1 + _REPEATS))
    return first / statistics.median(repeats)


def _started(engine: castiron.Engine, model: Model, threads: int) -> Run:
    """A new runner, past the costs of its very first call."""
    runner = engine.runner(threads=threads)
    for _ in range(_REPEATS):
        runner.run(model.resized(length=_START).feeds())
    return lambda feeds: runner.run(feeds).values()


def measure(model: Model, thread_counts: Sequence[int], rounds: int) -> Iterator[Result]:
    engine = castiron.compile(model.file(free=True), target="native")
    oracle = open_onnxruntime(model.file(free=True), 1)
    for kind, lengths in _LENGTHS.items():
        feeds = {length: model.resized(length=length).feeds() for length in lengths}
        expected = {length: oracle(feeds[length]) for length in lengths}
        for threads in thread_counts:
            report.announce(f"{model.name}, {kind} lengths, threads: {threads}")
            ratios: dict[int, list[float]] = {length: [] for length in lengths}
            for _ in range(rounds):
                run = _started(engine, model, threads)
                for length in lengths:
                    ratios[length].append(_first_over_repeat(run, feeds[length]))
            for length in lengths:
                require_match(run(feeds[length]), expected[length], f"{model.name} at length {length}")
            yield Result(
                model.name, threads, kind, {n: statistics.median(each) for n, each in ratios.items()}
            )


def _row(result: Result) -> list[str]:
    figures = statistics.median(result.ratios.values()), max(result.ratios.values())
    lengths = f"{result.kind}: {', '.join(map(str, result.ratios))}"
    return [result.model, str(result.threads), lengths, *(f"{figure:.2f}" for figure in figures)]


def main() -> None:
    with_lengths = [name for name, model in MODELS.items() if model.length]
    parser = argparse.ArgumentParser(prog="python -m bench.new_lengths", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=with_lengths, default=with_lengths)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3, help="each ratio is the median of this many runners")
    parser.add_argument("--json", action="store_true", help="print JSON in place of Markdown")
    options = parser.parse_args()

    results = [r for name in options.models for r in measure(MODELS[name], options.threads, options.rounds)]
    setting = report.setting() | {"starting length": str(_START)}
    if options.json:
        print(json.dumps({"setting": setting, "results": [asdict(result) for result in results]}, indent=2))
        return
    header = ["Model", "Threads", "New lengths", "First run / repeat, median", "At the worst length"]
    print(report.setting_text(setting), report.table(header, map(_row, results)), sep="\n\n")


if __name__ == "__main__":
    main()
