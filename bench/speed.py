"""Compares castiron's latency with that of ONNX Runtime and OpenVINO."""

from __future__ import annotations

import argparse
import json
import statistics
from dataclasses import asdict, dataclass

from bench import report, turns
from bench.engines import PEERS, open_castiron, relative_error, require_match
from bench.models import image_size, seeded_model
from bench.networks import NETWORKS, random_images

# One lucky model must not carry the mean.
_RATIO_CAP = 2.0


@dataclass(frozen=True)
class Result:
    model: str
    threads: int
    ms: dict[str, float]
    error: dict[str, float]  # against ONNX Runtime's output
    ratio: float  # the faster peer's time over castiron's
    round_ratios: list[float]


def measure(model: str, batch: int, size: tuple[int, int], threads: int, schedule: turns.Schedule) -> Result:
    report.announce(f"{model}, threads: {threads}")
    path = seeded_model(model, batch, size)
    engines = {name: (opener, path) for name, opener in {"castiron": open_castiron, **PEERS}.items()}
    timings = turns.take_turns(engines, random_images(batch, size), threads, schedule)
    ours = timings["castiron"]
    rival = min((timings[peer] for peer in PEERS), key=lambda timing: timing.ms)
    expected = timings["onnxruntime"].output
    for name, timing in timings.items():
        require_match(timing.output, expected, f"{model}: {name}")
    return Result(
        model,
        threads,
        ms={name: timing.ms for name, timing in timings.items()},
        error={name: relative_error(timing.output, expected) for name, timing in timings.items()},
        ratio=rival.ms / ours.ms,
        round_ratios=[theirs / own for theirs, own in zip(rival.round_ms, ours.round_ms, strict=True)],
    )


def _row(result: Result) -> list[str]:
    return [
        result.model,
        str(result.threads),
        *(f"{ms:.2f}" for ms in result.ms.values()),
        f"{result.ratio:.2f}x",
        f"{min(result.round_ratios):.2f} to {max(result.round_ratios):.2f}",
        f"{result.error['castiron']:.1e}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--size", type=image_size, default="224", help="224, or HEIGHTxWIDTH")
    turns.add_options(parser)
    options = parser.parse_args()

    schedule = turns.Schedule(options.rounds, options.seconds)
    results = [
        measure(model, options.batch, options.size, threads, schedule)
        for model in options.models
        for threads in options.threads
    ]

    mean = statistics.geometric_mean(min(result.ratio, _RATIO_CAP) for result in results)
    setting = report.setting(PEERS) | {"input": "x".join(map(str, (options.batch, 3, *options.size)))}
    if options.json:
        rows = [asdict(result) for result in results]
        print(json.dumps({"setting": setting, "results": rows, "geometric_mean": mean}, indent=2))
        return
    times = [f"{name}, ms" for name in results[0].ms]
    header = ["Model", "Threads", *times, "Faster peer / castiron", "Over the rounds", "Error"]
    print(report.setting_text(setting), report.table(header, map(_row, results)), sep="\n\n")
    print(f"\nGeometric mean, each ratio counting as at most {_RATIO_CAP:g}: {mean:.2f}x")


if __name__ == "__main__":
    main()
