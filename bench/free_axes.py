"""Compares one engine whose batch and length are free with engines built for each size."""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import castiron
from bench import report, turns
from bench.engines import open_castiron, open_onnxruntime, require_match
from bench.models import MODELS, Model, add_size_options


@dataclass(frozen=True)
class Result:
    model: str
    input: str
    threads: int
    free_ms: float
    fixed_ms: float


def measure(
    cases: Sequence[Model], thread_counts: Sequence[int], schedule: turns.Schedule, folder: Path
) -> Iterator[Result]:
    """The cases are one network at several sizes. The free engine is told none of them."""
    engines = {name: (open_castiron, folder / f"{name}.iron") for name in ("free", "fixed")}
    castiron.compile(cases[0].file(free=True), target="native").save(engines["free"][1])
    for model in cases:
        feeds, label = model.feeds(), f"{model.name}, {model.input_text()}"
        expected = open_onnxruntime(model.file(), 1)(feeds)
        castiron.compile(model.file(), target="native").save(engines["fixed"][1])
        for threads in thread_counts:
            report.announce(f"{label}, threads: {threads}")
            timings = turns.take_turns(engines, feeds, threads, schedule)
            for name, timing in timings.items():
                require_match(timing.outputs, expected, f"{label}: the {name} engine")
            yield Result(model.name, model.input_text(), threads, timings["free"].ms, timings["fixed"].ms)


def _row(result: Result) -> list[str]:
    times = map(report.milliseconds, (result.free_ms, result.fixed_ms))
    return [
        result.model,
        result.input,
        str(result.threads),
        *times,
        f"{result.free_ms / result.fixed_ms:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.free_axes", description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, default=["bert", "vit", "lstm_tiny", "lstm_wide"]
    )
    parser.add_argument("--batches", nargs="+", type=int, default=[None])
    add_size_options(parser)
    turns.add_options(parser)
    parser.set_defaults(rounds=3)
    options = parser.parse_args()

    schedule = turns.Schedule(options.rounds, options.seconds)
    results: list[Result] = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            cases = [MODELS[name].resized(batch, options.length, options.size) for batch in options.batches]
            results += measure(cases, options.threads, schedule, Path(folder))
    setting = report.setting()
    if options.json:
        print(json.dumps({"setting": setting, "results": [asdict(result) for result in results]}, indent=2))
        return
    header = ["Model", "Input", "Threads", "Free axes, ms", "Fixed, ms", "Free / fixed"]
    print(report.setting_text(setting), report.table(header, map(_row, results)), sep="\n\n")


if __name__ == "__main__":
    main()
