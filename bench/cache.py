"""Keeps files that are slow to make."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType

import onnx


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


def cached_model(name: str, sources: Iterable[ModuleType], build: Callable[[], onnx.ModelProto]) -> Path:
    """The path of the ONNX file, which is made again whenever the modules that define it change."""
    definitions = b"".join(Path(str(module.__file__)).read_bytes() for module in sources)
    folder = cache_folder() / "models" / hashlib.sha256(definitions).hexdigest()[:8]
    return cached(folder / f"{name}.onnx", lambda: build().SerializeToString())
