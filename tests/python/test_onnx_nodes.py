"""Runs the test cases that come with onnx. Each one matches or is refused; none gives a wrong value.

onnx_refused.txt pins the refusals. After adding an operator, run this file as a script to rewrite it.
"""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import castiron

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
SUITES = ("node", "pytorch-converted", "pytorch-operator", "simple")
CASES = [
    f"{suite}/{model.parent.name}" for suite in SUITES for model in sorted(DATA.glob(f"{suite}/*/model.onnx"))
]

PINS = Path(__file__).with_name("onnx_refused.txt")
PINS_HEADER = """\
# The cases of onnx {version} that castiron refuses; test_onnx_nodes.py writes this file.
# Those marked "constants" pass once their shapes, axes and scales are initializers instead of inputs.
"""
MATCHES, REFUSED, WITH_CONSTANTS = "matches", "refused", "constants"

# ONNX's own tolerance, and for bfloat16 two units in the last place.
RTOL, ATOL, BFLOAT16_RTOL = 1e-3, 1e-7, 2**-6


def read_arrays(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(folder / f"{kind}_{i}.pb")) for i in range(count)]


def read_feeds(model, folder):
    initialized = {tensor.name for tensor in model.graph.initializer}
    names = [port.name for port in model.graph.input if port.name not in initialized]
    return dict(zip(names, read_arrays(folder, "input"), strict=True))


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        rtol = BFLOAT16_RTOL if expected.dtype.name == "bfloat16" else RTOL
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, ATOL)


def assert_matches(engine, feeds, folder):
    outputs = engine.run(feeds).values()
    for actual, expected in zip(outputs, read_arrays(folder, "output"), strict=True):
        assert_same(actual, expected)


def compile_or_refusal(model):
    try:
        return castiron.compile(model.SerializeToString(), target="native")
    except castiron.Error as error:
        if "internal error" in str(error):
            raise
        return str(error)


def needs_constants(compiled):
    return isinstance(compiled, str) and "at compile time" in compiled


def check(case):
    """The case's outcome. Raises if a value is wrong, or if an engine that compiled does not run."""
    model = onnx.load(DATA / case / "model.onnx")
    folder = DATA / case / "test_data_set_0"
    compiled = compile_or_refusal(model)
    if not isinstance(compiled, str):
        assert_matches(compiled, read_feeds(model, folder), folder)
        return MATCHES
    if not needs_constants(compiled):
        return REFUSED

    # The operands that give a shape come last, so the data stays an input wherever it can.
    feeds = read_feeds(model, folder)
    while feeds and needs_constants(compiled):
        name, array = feeds.popitem()
        model.graph.initializer.append(numpy_helper.from_array(array, name))
        compiled = compile_or_refusal(model)
    if isinstance(compiled, str):
        return REFUSED
    assert_matches(compiled, feeds, folder)
    return WITH_CONSTANTS


@functools.cache
def pinned_outcomes():
    lines = (line.split() for line in PINS.read_text().splitlines() if not line.startswith("#"))
    return {case: outcome for outcome, case in lines}


@pytest.mark.parametrize("case", CASES)
def test_case_matches_or_is_refused(case):
    assert check(case) == pinned_outcomes().get(case, MATCHES)


def test_every_pinned_case_exists():
    assert set(pinned_outcomes()) <= set(CASES)


if __name__ == "__main__":
    outcomes = [(check(case), case) for case in CASES]
    pins = "".join(f"{outcome} {case}\n" for outcome, case in sorted(outcomes) if outcome != MATCHES)
    PINS.write_text(PINS_HEADER.format(version=onnx.__version__) + pins)
