"""Models exported by PyTorch, kept in the cache. PyTorch is installed only when one of them is missing."""

import os
import subprocess
import tempfile
from pathlib import Path

from bench.cache import cache_folder

_HERE = Path(__file__).resolve().parent


def exported(name):
    """The path of an ONNX file from export_with_torch.py. To export it again, delete its folder."""
    folder = cache_folder() / "exports" / name
    if not folder.exists():
        environment = cache_folder() / "torch"
        subprocess.run([_HERE.parents[1] / "scripts/python-environment", environment, "export"], check=True)
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch, name)
            partial.mkdir()
            command = [environment / "bin/python", _HERE / "export_with_torch.py", name, partial]
            subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": ""})
            partial.rename(folder)
    return folder / "model.onnx"
