"""Compiles a pretrained ResNet-18, labels a photo with it, and measures its latency."""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from bench import pretrained
from bench.models import MODELS


def say(words: str) -> None:
    print(f"\n{words}", flush=True)


def link(target: Path, name: str) -> str:
    """Gives a cached file a short name in the demo's folder."""
    Path(name).unlink(missing_ok=True)
    Path(name).symlink_to(target)
    return name


def choose_model() -> tuple[str, list[str]]:
    """The ONNX file, and the flags that run it properly."""
    say(f"Fetching {pretrained.NAME} and making it an ONNX file.")
    try:
        model = link(pretrained.resnet18(), "resnet18.onnx")
    except pretrained.UnavailableError as error:
        say(f"{error}\nRandom weights take its place: the speed is real, but the classes mean nothing.")
        return link(MODELS["resnet18"].file(), "resnet18-random.onnx"), []
    try:
        return model, ["--labels", link(pretrained.labels(), "labels.json"), *pretrained.PHOTO_FLAGS]
    except pretrained.UnavailableError as error:
        say(f"{error}\nThe classes are shown by number alone.")
        return model, list(pretrained.PHOTO_FLAGS)


def choose_photo() -> str:
    try:
        return link(pretrained.photo(), "cat.png")
    except pretrained.UnavailableError as error:
        say(f"{error}\nRandom pixels take the photo's place.")
        Image.fromarray(np.random.default_rng(0).integers(256, size=(256, 256, 3), dtype=np.uint8)).save(
            "noise.png"
        )
        return "noise.png"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.demo", description=__doc__)
    parser.add_argument("castiron", type=Path, help="the CLI")
    parser.add_argument("folder", type=Path, help="where to put the model, the photo and the engine")
    options = parser.parse_args()
    program = options.castiron.resolve()
    options.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(options.folder)

    model, flags = choose_model()
    photo = choose_photo()
    engine = str(Path(model).with_suffix(".iron"))
    for command in (
        ["compile", model, "-o", engine],
        ["run", engine, "-i", photo, *flags],
        ["bench", engine],
    ):
        say(f"$ castiron {shlex.join(command)}")
        if subprocess.run([program, *command], check=False).returncode != 0:
            sys.exit(1)
    say(f"These files are in {options.folder}, and the CLI is {options.castiron}.")


if __name__ == "__main__":
    main()
