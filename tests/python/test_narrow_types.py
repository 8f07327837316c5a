"""Casts to and from the 8-bit floats and narrower types, and quantisation."""

import ml_dtypes
import numpy as np
import pytest
from one_layer import Fixed, Layer, assert_equal, fails_with, integers, normal
from onnx import TensorProto, helper

import castiron

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
f32, u8, i8 = np.float32, np.uint8, np.int8


def number(name):
    return helper.np_dtype_to_tensor_dtype(np.dtype(name))


def every_value(name):
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(name).bits
    return np.arange(1 << bits).astype(u8).view(name)


def cast(x, name, opset=25, **attributes):
    return Layer("Cast", x, opset=opset, to=number(name), **attributes)()


def assert_same_floats(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert_equal(actual, expected)
    assert_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def finite_values(name):
    values = np.unique(every_value(name).astype(np.float64))
    return values[np.isfinite(values)]


@pytest.mark.parametrize("name", [*FLOAT8, *INTEGERS, "float8_e8m0fnu", "float4_e2m1fn"])
@pytest.mark.parametrize("given", [np.asarray, Fixed])
def test_every_value_is_read_exactly(name, given):
    values = np.resize(every_value(name), 259)  # a count that leaves a packed byte part empty
    assert_same_floats(cast(given(values), "float32"), values)


@pytest.mark.parametrize("name", [*FLOAT8, "float4_e2m1fn"])
@pytest.mark.parametrize("saturate", [0, 1])
def test_floats_round_at_and_around_every_tie(name, saturate):
    values = finite_values(name)
    beyond = 2 * values[-1] - values[-2]
    steps = np.concatenate([[-beyond], values, [beyond]])
    ties = ((steps[1:] + steps[:-1]) / 2).astype(f32)
    extremes = [1e-45, -1e-45, 3e38, -3e38, np.inf, -np.inf, 0.0, -0.0]
    x = np.concatenate([values, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), extremes]).astype(
        f32
    )
    expected = (np.clip(x, values[0], values[-1]) if saturate else x).astype(name)
    assert_same_floats(cast(x, name, saturate=saturate), expected)


def test_wide_sources_are_rounded_once():
    assert_equal(cast(np.array([1.0625, 1.0625 + 1e-12]), "float8_e4m3fn").astype(f32), [1, 1.125])
    powers = cast(np.array([2**60, 2**60 + 1]), "float8_e8m0fnu", round_mode="up")
    assert_equal(powers.astype(np.float64), [2.0**60, 2.0**61])


@pytest.mark.parametrize(("opset", "expected"), [(21, np.nan), (24, 240)])
def test_infinity_saturates_in_fnuz_types_since_opset_24(opset, expected):
    assert_equal(cast(f32([np.inf, 1e9]), "float8_e4m3fnuz", opset).astype(f32), [expected, 240])


@pytest.mark.parametrize(
    ("mode", "inside"), [("up", [1, 2, 2, 2]), ("down", [1, 1, 1, 1]), ("nearest", [1, 1, 2, 2])]
)
@pytest.mark.parametrize(("saturate", "outside"), [(1, [2.0**-127, 2.0**127]), (0, [np.nan, np.nan])])
def test_powers_of_two(mode, inside, saturate, outside):
    x = f32([1, 1.49, 1.5, 1.99, 0, np.inf, np.nan, 2.0**-127])
    y = cast(x, "float8_e8m0fnu", round_mode=mode, saturate=saturate)
    assert_equal(y.astype(np.float64), [*inside, *outside, np.nan, 2.0**-127])


@pytest.mark.parametrize("name", ["float64", "bfloat16", "bool"])
def test_the_least_power_of_two_is_not_flushed(name):
    assert cast(u8([0]).view("float8_e8m0fnu"), name).astype(np.float64) == (name == "bool" or 2.0**-127)


def test_narrow_integers_round_to_even_and_wrap():
    assert_equal(cast(f32([0.5, 1.5, -2.5, 2.7, 8, -9]), "int4").astype(i8), [0, 2, -2, 3, -8, 7])
    assert_equal(cast(np.array([2**62 + 3, -1]), "uint2").astype(i8), [3, 3])


def test_packed_elements_in_a_list_of_integers():
    weights = helper.make_tensor("w", TensorProto.INT4, [3], [-8, 7, -1])
    assert len(weights.int32_data) == 2
    assert_equal(Layer("Constant", value=weights)().astype(i8), [-8, 7, -1])
    del weights.int32_data[1]
    with pytest.raises(castiron.Error, match=r"is int4\[3\] and needs 2 bytes, but holds 1"):
        Layer("Constant", value=weights)


def test_float8_is_classified():
    values = every_value("float8_e5m2")
    assert_equal(Layer("IsNaN", values)(), np.isnan(values.astype(f32)))
    assert_equal(Layer("IsInf", values)(), np.isinf(values.astype(f32)))


def test_bitcast():
    halves = normal(7).astype(np.float16)
    assert_equal(Layer("BitCast", halves, opset=26, to=TensorProto.UINT16)(), halves.view(np.uint16))
    with fails_with("cannot read the 8 bits of uint8 as the 4 bits of int4"):
        Layer("BitCast", u8([1]), opset=26, to=TensorProto.INT4)


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", *INTEGERS])
def test_quantisation_sends_ties_to_even_and_saturates(name):
    x = f32([0.25, 0.75, -0.25, -0.75, 1e30, -1e30, np.inf, -np.inf])
    limits = ml_dtypes.iinfo(name)
    y = Layer("QuantizeLinear", x, f32(0.5), np.ones((), name), opset=25)()
    assert y.dtype == name
    expected = np.clip([1, 3, 1, -1, 1e9, -1e9, 1e9, -1e9], limits.min, limits.max)
    assert_equal(y.astype(np.float64), expected)


@pytest.mark.parametrize(
    ("a", "b", "expected"), [([238, 115], [125, 76], 38490), ([255] * 999, [-128] * 999, -32607360)]
)
def test_integer_sums_are_exact(a, b, expected):
    assert_equal(Layer("MatMulInteger", u8([a]), Fixed(i8([b]).T))(), np.int32([[expected]]))
    image, weights = u8(a).reshape(1, -1, 1, 1), i8(b).reshape(1, -1, 1, 1)
    assert Layer("ConvInteger", image, Fixed(weights))().item() == expected


def test_requantisation_rounds_before_the_zero_point_and_saturates():
    one, zero = Fixed(1, f32), Fixed(0, i8)
    operands = i8([[1], [3], [127], [-128]]), one, zero, Fixed([[1, 100]], i8), one, zero
    y = Layer("QLinearMatMul", *operands, Fixed(2, f32), Fixed(1, i8))()
    assert_equal(y, i8([[1, 51], [3, 127], [65, 127], [-63, -128]]))


def test_parameters_for_each_row_and_column():
    a, b = integers(0, 256, 2, 5, 37, dtype=u8), integers(-128, 128, 37, 19, dtype=i8)
    rows, columns = integers(0, 256, 2, 5, 1, dtype=u8), integers(-128, 128, 19, dtype=i8)
    layer = Layer("MatMulInteger", a, Fixed(b), rows, Fixed(columns), free=True)
    assert_equal(layer(), (np.int32(a) - rows) @ (np.int32(b) - columns))
    assert layer(a[:0], rows[:0]).shape == (0, 5, 19)


def test_quantised_convolution_pads_with_the_zero_point():
    x, weights = integers(0, 256, 2, 6, 9, 7, dtype=u8), integers(0, 256, 4, 3, 3, 2, dtype=u8)
    scales = Fixed([2**-7, 2**-8, 2**-6, 2**-7], f32)
    bias = Fixed(integers(-999, 999, 4, dtype=np.int32))
    operands = x, Fixed(0.25, f32), Fixed(131, u8), Fixed(weights), scales, Fixed([120] * 4, u8)
    window = {"group": 2, "pads": [1, 2, 0, 1], "strides": [2, 1]}
    layer = Layer(
        "QLinearConv", *operands, Fixed(0.5, f32), Fixed(99, u8), bias, free={0: [0, 2, 3]}, **window
    )
    layer.assert_matches_peer()


@pytest.mark.parametrize("axis", [0, -1])
def test_a_last_block_may_be_short(axis):
    x = integers(-8, 8, 7, 7).astype(i8).astype("int4")
    scale = normal(*((3, 7) if axis == 0 else (7, 3)))
    layer = Layer("DequantizeLinear", x, scale, axis=axis, block_size=3, free=True)
    assert_equal(layer(), x.astype(f32) * np.repeat(scale, 3, axis)[:7, :7])
    with fails_with(f"its scale has 2 elements for axis {axis % 2}, which needs 3"):
        layer(x, np.delete(scale, 0, axis))


def test_dynamic_quantisation():
    layer = Layer("DynamicQuantizeLinear", normal(3, 41), outputs=3, free=True)
    layer.assert_matches_peer()
    layer.assert_matches_peer(np.abs(normal(1, 5)))
    y, scale, zero_point = layer(np.zeros((2, 2), f32))
    assert scale > 0
    assert not y.any()
    assert zero_point == 0


def test_mismatched_quantised_types():
    with fails_with("its zero point is int8, but its values are uint8"):
        Layer("DequantizeLinear", u8([1]), f32(1), i8(0))
    with fails_with("it takes quantised values, not float32"):
        Layer("MatMulInteger", normal(2, 2), normal(2, 2))
