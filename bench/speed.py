"""Compares castiron's latency with that of ONNX Runtime and OpenVINO."""

from __future__ import annotations

import argparse
import json
import statistics
from dataclasses import asdict, dataclass

from bench import report, turns
from bench.engines import PEERS, open_castiron, relative_error, require_match
from bench.models import MODELS, Model, add_size_options

# One lucky model must not carry the mean.
_RATIO_CAP = 2.0


@dataclass(frozen=True)
class Result:
    model: str
    input: str
    threads: int
    ms: dict[str, float]
    error: dict[str, float]  # against ONNX Runtime's output
    ratio: float  # the faster peer's time over castiron's
    round_ratios: list[float]


def measure(model: Model, free: bool, threads: int, schedule: turns.Schedule) -> Result:
    report.announce(f"{model.name}, threads: {threads}")
    path = model.file(free)
    engines = {name: (opener, path) for name, opener in {"castiron": open_castiron, **PEERS}.items()}
    timings = turns.take_turns(engines, model.feeds(), threads, schedule)
    ours = timings["castiron"]
    rival = min((timings[peer] for peer in PEERS), key=lambda timing: timing.ms)
    expected = timings["onnxruntime"].outputs
    for name, timing in timings.items():
        require_match(timing.outputs, expected, f"{model.name}: {name}")
    return Result(
        model.name,
        model.input_text(),
        threads,
        ms={name: timing.ms for name, timing in timings.items()},
        error={name: relative_error(timing.outputs, expected) for name, timing in timings.items()},
        ratio=rival.ms / ours.ms,
        round_ratios=[theirs / own for theirs, own in zip(rival.round_ms, ours.round_ms, strict=True)],
    )


def _row(result: Result) -> list[str]:
    return [
        result.model,
        result.input,
        str(result.threads),
        *map(report.milliseconds, result.ms.values()),
        f"{result.ratio:.2f}x",
        f"{min(result.round_ratios):.2f} to {max(result.round_ratios):.2f}",
        f"{result.error['castiron']:.1e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--free", action="store_true", help="use files whose batch and length are free")
    parser.add_argument("--batch", type=int)
    add_size_options(parser)
    turns.add_options(parser)
    options = parser.parse_args()

    schedule = turns.Schedule(options.rounds, options.seconds)
    results = [
        measure(
            MODELS[name].resized(options.batch, options.length, options.size), options.free, threads, schedule
        )
        for name in options.models
        for threads in options.threads
    ]

    mean = statistics.geometric_mean(min(result.ratio, _RATIO_CAP) for result in results)
    setting = report.setting(PEERS) | {"batch and length": "free" if options.free else "fixed"}
    if options.json:
        rows = [asdict(result) for result in results]
        print(json.dumps({"setting": setting, "results": rows, "geometric_mean": mean}, indent=2))
        return
    times = [f"{name}, ms" for name in results[0].ms]
    header = ["Model", "Input", "Threads", *times, "Faster peer / castiron", "Over the rounds", "Error"]
    print(report.setting_text(setting), report.table(header, map(_row, results)), sep="\n\n")
    print(f"\nGeometric mean, each ratio counting as at most {_RATIO_CAP:g}: {mean:.2f}x")


if __name__ == "__main__":
    main()
