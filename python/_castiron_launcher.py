"""The `castiron` command, which hands over to the native program in the package.

It lives outside the package so as not to wait for NumPy's import.
"""

import importlib.util
import os
import signal
import sys
from pathlib import Path


def main() -> None:
    spec = importlib.util.find_spec("castiron")
    for folder in (spec and spec.submodule_search_locations) or ():
        program = Path(folder, "bin", "castiron")
        if program.is_file():
            # Python ignores these, and the program would inherit that.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            os.execv(program, ["castiron", *sys.argv[1:]])
    sys.exit("error: the castiron package has no bin/castiron\n  hint: install it again with pip")
