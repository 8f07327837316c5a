"""Makes the seeded ONNX files, or finds them in the cache, and prints their paths."""

from __future__ import annotations

import argparse
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import onnx

from bench import layers, networks


def cache_folder() -> Path:
    return Path(os.environ.get("CASTIRON_CACHE") or Path.home() / ".cache" / "castiron")


def cached(path: Path, make: Callable[[], bytes]) -> Path:
    """Makes the file if it is missing. An interrupted run leaves no partial one for the next to trust."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
        try:
            partial.write_bytes(make())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return path


def cached_model(name: str, build: Callable[[], onnx.ModelProto]) -> Path:
    """The path of the ONNX file, which is made again whenever the networks' definitions change."""
    definitions = b"".join(Path(str(module.__file__)).read_bytes() for module in (layers, networks))
    folder = cache_folder() / "models" / hashlib.sha256(definitions).hexdigest()[:8]
    return cached(folder / f"{name}.onnx", lambda: build().SerializeToString())


def seeded_model(network: str, batch: int | str = 1, size: tuple[int, int] = (224, 224)) -> Path:
    return cached_model(
        f"{network}-{batch}x3x{size[0]}x{size[1]}", lambda: networks.build(network, batch, size)
    )


def image_size(text: str) -> tuple[int, int]:
    """Reads 224 or 200x320, height first."""
    height, _, width = text.partition("x")
    return int(height), int(width or height)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.models", description=__doc__)
    parser.add_argument("networks", nargs="+", choices=networks.NETWORKS)
    parser.add_argument("--batch", default="1", help="a size, or a name to leave the axis free")
    parser.add_argument("--size", type=image_size, default="224", help="224, or HEIGHTxWIDTH")
    options = parser.parse_args()
    batch = int(options.batch) if options.batch.isdigit() else options.batch
    for network in options.networks:
        print(seeded_model(network, batch, options.size))


if __name__ == "__main__":
    main()
