"""Compares one engine whose batch axis is free with engines built for each batch size."""

from __future__ import annotations

import argparse
import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import castiron
from bench import report, turns
from bench.engines import open_castiron, open_onnxruntime, require_match
from bench.models import image_size, seeded_model
from bench.networks import INPUT, NETWORKS, random_images


@dataclass(frozen=True)
class Result:
    batch: int
    threads: int
    free_ms: float
    fixed_ms: float


def measure(options: argparse.Namespace, folder: Path) -> list[Result]:
    model = seeded_model(options.model, "batch", options.size)
    engines = {name: (open_castiron, folder / f"{name}.iron") for name in ("free", "fixed")}
    castiron.compile(model, target="native").save(engines["free"][1])
    results = []
    for batch in options.batches:
        images = random_images(batch, options.size)
        expected = open_onnxruntime(model, 1)(images)
        castiron.compile(model, target="native", shapes={INPUT: images.shape}).save(engines["fixed"][1])
        for threads in options.threads:
            report.announce(f"{options.model}, batch {batch}, threads: {threads}")
            timings = turns.take_turns(
                engines, images, threads, turns.Schedule(options.rounds, options.seconds)
            )
            for name, timing in timings.items():
                require_match(timing.output, expected, f"the {name} engine at batch {batch}")
            results.append(Result(batch, threads, timings["free"].ms, timings["fixed"].ms))
    return results


def _row(result: Result) -> list[str]:
    figures = (result.free_ms, result.fixed_ms, result.free_ms / result.fixed_ms)
    return [str(result.batch), str(result.threads), *(f"{figure:.2f}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.batches", description=__doc__)
    parser.add_argument("--model", choices=NETWORKS, default="resnet50")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 3, 10])
    parser.add_argument("--size", type=image_size, default="224", help="224, or HEIGHTxWIDTH")
    turns.add_options(parser)
    parser.set_defaults(rounds=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        results = measure(options, Path(folder))
    setting = report.setting() | {"model": options.model, "size": "x".join(map(str, options.size))}
    if options.json:
        print(json.dumps({"setting": setting, "results": [asdict(result) for result in results]}, indent=2))
        return
    header = ["Batch", "Threads", "Free axis, ms", "Built for the size, ms", "Free / built for the size"]
    print(report.setting_text(setting), report.table(header, map(_row, results)), sep="\n\n")


if __name__ == "__main__":
    main()
