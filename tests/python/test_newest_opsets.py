"""What opsets 28 and 29 add and change. The onnx that the tests pin has no cases for them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from one_layer import Fixed, Layer, assert_equal, fails_with, integers, normal
from onnx import TensorProto


def newest(op, *operands, **attributes):
    return Layer(op, *operands, opset=29, **attributes)()


def assert_close(actual, expected):
    assert_allclose(actual, np.asarray(expected, np.float32), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("opset", "attributes", "alpha", "beta"),
    [(28, {}, 25 / 46, 21 / 46), (29, {}, 0.54, 0.46), (29, {"alpha": 0.7, "beta": 0.2}, 0.7, 0.2)],
)
def test_hamming_window_has_the_coefficients_of_its_opset(opset, attributes, alpha, beta):
    window = Layer("HammingWindow", Fixed(8), opset=opset, **attributes)()
    assert_close(window, alpha - beta * np.cos(np.arange(8) * np.pi / 4))


def test_mod_of_floats_has_the_sign_of_the_divisor():
    a, b = np.float32([0, -0.0, 6, -6, 5, -5, -5]), np.float32([-2, 2, -3, 3, -3, np.inf, -np.inf])
    assert_equal(newest("Mod", a, b).view(np.uint32), np.mod(a, b).view(np.uint32))


def test_bit_shift_extends_the_sign():
    x, counts = np.int8([-8, -8, -8, 8]), np.int8([1, 8, -1, -1])
    assert_equal(newest("BitShift", x, counts, direction="RIGHT"), np.int8([-4, -1, -1, 0]))
    assert_equal(newest("BitShift", x, counts, direction="LEFT"), np.int8([-16, 0, 0, 0]))


def test_dynamic_quantization_of_zeros_has_a_scale_of_1():
    assert newest("DynamicQuantizeLinear", np.zeros(3, np.float32), outputs=3)[1] == 1


def test_expm1_and_log1p_keep_small_values():
    x = np.float32([1e-8, -1e-20, 0.5])
    assert_allclose(newest("Expm1", x), np.expm1(x), rtol=1e-6)
    assert_allclose(newest("Log1p", x), np.log1p(x), rtol=1e-6)


def test_gated_activations():
    a, b = normal(2, 3), normal(2, 3, seed=1)
    assert_close(newest("SwiGLU", a, b, alpha=2.0), a / (1 + np.exp(-2 * a)) * b)
    assert_close(newest("GeGLU", a, b, approximate="tanh"), newest("Gelu", a, approximate="tanh") * b)
    with fails_with("second input"):
        newest("GeGLU", a, b[:1])


def test_gemm_takes_any_rank_from_opset_29():
    a, b, c = normal(2, 4, 3), normal(4, 5), normal(5)
    assert_close(newest("Gemm", a, b, c, transA=1), a.swapaxes(1, 2) @ b + c)
    assert_close(newest("Gemm", a[0, :, 0].copy(), b, transA=1), a[0, :, 0] @ b)
    with fails_with("first operand"):
        Layer("Gemm", a, b, opset=28, transA=1)


def test_grouped_matmul():
    x, weights, groups, bias = normal(5, 4), normal(3, 6, 4), integers(0, 3, 5, 2), normal(3, 6)
    layer = Layer("GroupedMatMul", x, weights, groups, bias, opset=29, transB=1, free={0: [0], 2: [0]})
    assert_close(layer(), np.einsum("mk,msnk->msn", x, weights[groups]) + bias[groups])
    with fails_with("group -1 is out of range for 3 groups"):
        layer(x, weights, np.full_like(groups, -1))


def test_log_cum_sum_exp_keeps_prefixes_far_below_the_peak():
    x = np.float32([[-np.inf, -np.inf, -1000, -1000, 1000], [0, 1, np.inf, np.inf, np.nan]])
    with np.errstate(invalid="ignore"):
        assert_close(newest("LogCumSumExp", x, axis=-1, free=True), np.logaddexp.accumulate(x, axis=1))


def test_mean_variance_normalization_with_an_epsilon():
    x = normal(2, 3)
    assert_close(
        newest("MeanVarianceNormalization", x, axes=[0, 1], epsilon=0.5), (x - x.mean()) / (x.std() + 0.5)
    )


def test_scatter_mean_rounds_down_and_does_not_overflow():
    top = np.iinfo(np.int64).max
    x, indices, updates = np.int64([top, -3, 7]), np.int32([0, 1, -3]), np.int64([top, 0, top - 1])
    expected = np.int64([top - 1, -2, 7])
    assert_equal(newest("ScatterElements", x, indices, updates, reduction="mean"), expected)
    assert_equal(newest("ScatterND", x, indices[:, None], updates, reduction="mean"), expected)


def test_space_to_depth_undoes_depth_to_space_in_both_modes():
    x = normal(1, 8, 2, 3)
    for mode in ("DCR", "CRD"):
        spread = newest("DepthToSpace", x, blocksize=2, mode=mode)
        assert_equal(newest("SpaceToDepth", spread, blocksize=2, mode=mode), x)


def test_dilated_causal_convolution():
    x, weights, past = normal(1, 2, 3), normal(2, 1, 3), normal(1, 2, 4)
    y, state = newest("CausalConvWithState", x, weights, None, past, dilation=2, outputs=2)
    history = np.concatenate([past, x], 2)
    assert_close(y, sum(weights[:, :, j] * history[..., 2 * j : 2 * j + 3] for j in range(3)))
    assert_equal(state, history[..., 3:])


def test_linear_attention_with_more_value_heads_gives_every_state():
    query, key, value = normal(1, 3, 2), normal(1, 3, 2, seed=1), normal(1, 3, 8)
    heads = {"q_num_heads": 1, "kv_num_heads": 1, "v_num_heads": 2}
    y, last, states = newest(
        "LinearAttention", query, key, value, update_rule="linear", scale=1.0, outputs=3, **heads
    )
    expected = np.einsum("btk,bthv->bthkv", key, value.reshape(1, 3, 2, 4)).cumsum(1)
    assert_close(states, expected)
    assert_close(last, expected[:, -1])
    assert_close(y, np.einsum("btk,bthkv->bthv", query, expected).reshape(1, 3, 8))


@pytest.mark.parametrize(
    ("codes", "spelling", "words"),
    [
        (range(8), {"bits": 3}, np.uint8([136, 198, 250])),
        ([1, 2, 3], {"bits": 5}, np.uint32([3137])),
        ([0, 1, 2, 0, 1, 1, 2], {"radix": 3, "group_size": 5}, np.uint8([102, 7])),
    ],
)
def test_pack_and_unpack(codes, spelling, words):
    codes = np.array(codes, np.uint8)
    storage = TensorProto.UINT8 if words.dtype == np.uint8 else TensorProto.UINT32
    assert_equal(newest("Pack", codes, output_type=storage, **spelling), words)
    assert_equal(newest("Unpack", words, np.int64(len(codes)), **spelling), codes)
    with fails_with("100 codes take"):
        newest("Unpack", words, np.int64(100), **spelling)
