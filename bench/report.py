"""What every benchmark prints: the machine, the versions, and Markdown tables."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import castiron


def setting(peers: Iterable[str] = ()) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} available",
        "castiron": castiron.__version__,
        **{peer: importlib.metadata.version(peer) for peer in peers},
    }


def setting_text(facts: dict[str, str]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in facts.items())


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def milliseconds(ms: float) -> str:
    """At least three digits, for calls of microseconds too."""
    return f"{ms:.2f}" if ms >= 1 else f"{ms:#.3g}"


def announce(step: str) -> None:
    print(f"{step}...", file=sys.stderr, flush=True)
