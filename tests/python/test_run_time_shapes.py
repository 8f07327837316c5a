"""Shapes, axes, pads and scales that are inputs: one engine serves them all, and explains a bad one."""

import itertools

import numpy as np
import pytest
from text_models import assert_close, assert_equal, counting, engine_of, function_of

import castiron

INT64 = np.iinfo(np.int64)


def fails(message):
    return pytest.raises(castiron.Error, match=f"^layer 'y': {message}")


def test_reshape():
    reshape = function_of("g (float[a,b] x, int64[3] s) => (float[?,?,?] y) { y = Reshape(x, s) }")
    x = counting(4, 6)
    for given, meant in {(2, 3, 4): (2, 3, 4), (0, -1, 2): (4, 3, 2), (1, 0, -1): (1, 6, 4)}.items():
        assert_equal(reshape(x, list(given)), x.reshape(meant))
    for bad in ([5, -1, 1], [-1, -1, 2], [-2, -3, 4], [2, 2, 0], [2, 3, 5]):
        with fails(rf"cannot reshape \[4, 6\] to \[{bad[0]}, {bad[1]}, {bad[2]}\]"):
            reshape(x, bad)
    with pytest.raises(castiron.Error):
        reshape(x, [2**61 + 3, 8, 1])  # the product wraps to 24


@pytest.mark.parametrize("keepdims", [0, 1])
def test_reduction(keepdims):
    mean = function_of(
        f"g (float[a,3,4] x, int64[2] axes) => (float y) {{ y = ReduceMean<keepdims={keepdims}>(x, axes) }}"
    )
    x = counting(2, 3, 4) ** 2
    for axes in [(0, 1), (2, 0), (-1, -2)]:
        assert_close(mean(x, list(axes)), x.mean(axes, keepdims=bool(keepdims)))
    for bad in ([0, 3], [1, -2], [-4, 0]):
        with fails(rf"its axes \[{bad[0]}, {bad[1]}\] must be distinct and lie from -3 to 2"):
            mean(x, bad)


def test_a_number_of_axes_may_be_free_unless_it_decides_the_rank():
    text = "g (float[2,3] x, int64[n] axes) => (float y) {{ y = ReduceSum<keepdims={}>(x, axes) }}"
    total, x = function_of(text.format(1)), counting(2, 3)
    assert_equal(total(x, []), [[15]])
    assert_equal(total(x, [1]), [[3], [12]])
    with fails("ReduceSum needs the length of its axes at compile time, but that is n"):
        engine_of(text.format(0))


def test_squeeze_and_unsqueeze():
    squeeze = function_of("g (float[1,a,1] x, int64[1] axes) => (float y) { y = Squeeze(x, axes) }")
    unsqueeze = function_of("g (float[2,a] x, int64[2] axes) => (float y) { y = Unsqueeze(x, axes) }")
    assert squeeze(counting(1, 3, 1), [-1]).shape == (1, 3)
    assert unsqueeze(counting(2, 3), [-1, 1]).shape == (2, 1, 3, 1)
    with fails(r"it removes an axis of shape \[1, 3, 1\] whose size is not 1"):
        squeeze(counting(1, 3, 1), [1])


def test_slice():
    cut = function_of(
        "g (float[a,b] x, int64[1] s, int64[1] e, int64[1] axes, int64[1] steps) => (float y)"
        "{ y = Slice(x, s, e, axes, steps) }"
    )
    x = counting(3, 5)
    bounds = [INT64.min, -6, -2, 0, 1, 4, 5, INT64.max]
    for start, end, step in itertools.product(bounds, bounds, [INT64.min, -2, -1, 1, 3, INT64.max]):
        # Going backwards, ONNX clamps a start to the first element, where Python gives nothing.
        assert_equal(cut(x, [start], [end], [-1], [step]), x[:, max(start, -5) : end : step])
    assert cut(counting(0, 5), [-1], [INT64.min], [0], [-1]).shape == (0, 5)
    with fails("its step along axis 1 is 0"):
        cut(x, [0], [1], [1], [0])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad_crops_by_negative_amounts(mode):
    pad = function_of(f'g (float[a] x, int64[2] pads) => (float y) {{ y = Pad<mode="{mode}">(x, pads) }}')
    x = counting(5) + 1
    for before, after in itertools.product([-2, 0, 1, 9], repeat=2):
        left = x[max(-before, 0) : 5 + min(after, 0)]
        assert_equal(pad(x, [before, after]), np.pad(left, (max(before, 0), max(after, 0)), mode))
    with fails("it cannot pad axis 0 by -4 and -2, since its size is 5"):
        pad(x, [-4, -2])


def test_range():
    integers = function_of("g (int64 a, int64 b, int64 c) => (int64[?] y) { y = Range(a, b, c) }")
    for bounds in [(0, 5, 2), (5, 0, -2), (3, 3, 1), (0, 5, -1), (INT64.min, INT64.max, 2**62)]:
        assert_equal(integers(*bounds), list(range(*bounds)))
    with fails("its delta is 0"):
        integers(0, 5, 0)
    reals = function_of("g (float a, float b, float c) => (float[?] y) { y = Range(a, b, c) }")
    assert_equal(reals(1, -0.25, -0.5), [1, 0.5, 0])
    with fails("it cannot count from its start to its limit"):
        reals(0, np.nan, 1)


@pytest.mark.parametrize(
    ("layer", "role"), [("Tile(x, s)", "repeats"), ("Expand(x, s)", "shape"), ("ConstantOfShape(s)", "shape")]
)
def test_a_negative_count_is_explained(layer, role):
    make = function_of(f"g (float[1] x, int64[1] s) => (float y) {{ y = {layer} }}")
    assert make([1], [0]).shape == (0,)
    with fails(f"its {role} cannot be negative, but it is given -3"):
        make([1], [-3])


def test_split_sizes_must_add_up():
    split = function_of("g (float[5] x, int64[2] s) => (float y, float z) { y, z = Split(x, s) }")
    with fails("its parts add up to 6, but axis 0 has size 5"):
        split(counting(5), [2, 4])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_scale_means_the_same_as_an_input_and_as_a_constant(mode):
    layer = f'(float y) {{ y = Resize<mode="{mode}">(x, "", scales) }}'
    resize = function_of(f"g (float[2,10] x, float[2] scales) => {layer}")
    x = counting(2, 10)
    x[1] = np.inf  # which must not leak along the axis that stays
    for scale in (0.7, 1 / 3, np.pi):
        scales = np.float32([1, scale])
        assert_close(resize(x, scales)[0], function_of(f"g (float[2,10] x) => {layer}", scales=scales)(x)[0])
    with fails("its scales must be positive"):
        resize(x, [1, -2])
    with fails("its scales holds a number that is out of range"):
        resize(x, [1, np.nan])


def test_the_first_upsample_scales_height_and_width():
    layer = 'y = Upsample<height_scale=2.0, width_scale=2.0, mode="bilinear">(x)'
    upsample = function_of(f"g (float[1,1,h,w] x) => (float y) {{ {layer} }}", opset=6)
    assert_equal(upsample([[[[0, 2]]]]), [[[[0, 1, 2, 2]] * 2]])
