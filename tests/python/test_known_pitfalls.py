"""The kinds of fault that other compilers and runtimes have had. Each answer follows from the standard."""

from functools import partial

import numpy as np
import pytest
from recurrent_cells import GATES, gru_step, lstm_step, rnn_step, run_layer, seeded
from text_models import assert_close, assert_equal, counting, function_of

INT64 = np.iinfo(np.int64)


def result(layers, x, kind="float", **constants):
    """The output y of `layers` on x, which must be the same whether or not x has free axes."""
    x = np.asarray(x)
    shapes = (",".join(map(str, x.shape)), ",".join("abcd"[: x.ndim]))
    fixed, free = (
        function_of(f"g ({kind}[{shape}] x) => ({kind} y) {{ {layers} }}", **constants)(x) for shape in shapes
    )
    assert_close(free, fixed)
    return fixed


def image(*values):
    return np.float32([[values]])


# Recurrent layers


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("name", "attributes", "step"),
    [
        ("RNN", "", rnn_step),
        ("GRU", "", gru_step),
        ("GRU", ", linear_before_reset = 1", partial(gru_step, linear_before_reset=True)),
        ("LSTM", "", lstm_step),
    ],
)
def test_each_row_runs_for_its_own_length_in_both_directions(name, attributes, step, layout):
    width, states = GATES[name] * 5, ["h", "c"] if name == "LSTM" else ["h"]
    w, r, b = seeded(1, 2, width, 3), seeded(2, 2, width, 5), seeded(3, 2, 2 * width) * layout
    run = function_of(
        f"""g (float[?,?,3] x, int32[?] n, {", ".join(f"float[?,?,5] {s}0" for s in states)})
            => (float y, {", ".join(f"float {s}" for s in states)}) {{
            y, {", ".join(states)} = {name}<direction = "bidirectional", layout = {layout} {attributes}>
              (x, w, r, {"b" if layout else '""'}, n, {", ".join(f"{s}0" for s in states)}) }}""",
        w=w,
        r=r,
        b=b,
    )
    for time, lengths in [(4, [4, 1, 0, 3]), (1, [1]), (0, [0, 0]), (2, [])]:
        x, initial = seeded(4, time, len(lengths), 3), seeded(5, len(states), 2, len(lengths), 5)
        for row, length in enumerate(lengths):
            x[length:, row] = np.nan
        expected = run_layer(step, x, w, r, b, initial, lengths, [False, True])
        if layout:
            x, initial = x.swapaxes(0, 1), initial.swapaxes(1, 2)
            expected = [np.moveaxis(output, -2, 0) for output in expected]
        for pair in zip(run(x, lengths, *initial), expected, strict=True):
            assert_close(*pair)


def test_a_reverse_layer_gives_its_steps_in_the_order_of_its_input():
    y = result(
        'y = RNN<direction="reverse", activations=["Relu"]>(x, w, w)', [[[1]], [[2]], [[4]]], w=image(1)
    )
    assert_equal(y.ravel(), [7, 6, 4])


# Windows


def test_ceil_mode_counts_no_overhang():
    window = "kernel_shape=[2], strides=[2], ceil_mode=1"
    assert_equal(
        result(f"y = AveragePool<{window}, count_include_pad=1>(x)", image(1, 2, 3, 4, 5)), image(1.5, 3.5, 5)
    )
    assert_equal(result(f"y = MaxPool<{window}, pads=[1,1]>(x)", image(1, 2, 3)), image(1, 3))


def test_same_padding_allows_for_dilation():
    y = result('y = Conv<dilations=[3], auto_pad="SAME_UPPER">(x, w)', image(1, 2, 3, 4), w=image(10, 1))
    assert_equal(y, image(3, 14, 20, 30))


def test_groups_keep_to_their_channels():
    x, w = np.float32([[[1, 2], [10, 20]]]), np.float32([[[1, 2]], [[3, 4]]])
    assert_equal(result("y = Conv<group=2>(x, w)", x, w=w), [[[5], [110]]])
    y = result("y = ConvTranspose<group=2, strides=[2], output_padding=[1]>(x, w)", x, w=w)
    assert_equal(y, [[[1, 2, 2, 4, 0], [30, 40, 60, 80, 0]]])


def test_resize_by_a_fraction_uses_the_scale_and_not_the_ratio_of_sizes():
    y = result('y = Resize<mode="linear">(x, "", s)', counting(5), s=np.float32([0.5]))
    assert_equal(y, [0.5, 2.5])


# Rewrites that change a result


def test_chained_clips_keep_every_bound():
    bounds = {"low": np.float32(-1), "high": np.float32(2)}
    y = result('a = Clip(x, low) b = Clip(a, "", high) c = Neg(b) y = Clip(c, low)', [-5, 0.5, 5], **bounds)
    assert_equal(y, [1, -0.5, -1])
    assert_equal(result("y = Clip(x, high, low)", [-5, 5], **bounds), [-1, -1])


def test_a_transpose_that_keeps_the_shape_still_moves_elements():
    x = counting(2, 2, 2)
    assert_equal(
        result("a = Transpose<perm=[1,2,0]>(x) y = Transpose<perm=[1,2,0]>(a)", x), x.transpose(2, 0, 1)
    )


def test_zero_padding_is_not_the_padding_of_a_pool():
    padded, pads = "p = Pad(x, pads) y = {}<kernel_shape=[2]>(p)", [0, 0, 1, 0, 0, 1]
    assert_equal(result(padded.format("MaxPool"), image(-1, -1), pads=pads), image(0, -1, 0))
    assert_equal(result(padded.format("AveragePool"), image(-1, -1), pads=pads), image(-0.5, -1, -0.5))


def test_an_addend_wider_than_a_product_is_no_bias():
    x, w, addend = counting(1, 3), counting(3, 2), counting(4, 1, 2)
    assert_equal(result("p = MatMul(x, w) y = Add(p, addend)", x, w=w, addend=addend), x @ w + addend)


@pytest.mark.parametrize("layer", ["Conv", "ConvTranspose"])
def test_batch_norm_scales_grouped_weights_by_output_channel(layer):
    w = counting(4, 2, 1)
    products = [1, 3, 23, 33] if layer == "Conv" else [2, 3, 26, 31]
    scale, zeros, ones = np.float32([[1, 10, 100, 1000], [0] * 4, [1] * 4])
    layers = f"p = {layer}<group=2>(x, w) y = BatchNormalization<epsilon=0.0>(p, scale, zeros, zeros, ones)"
    y = result(layers, counting(1, 4, 1), w=w, scale=scale, zeros=zeros, ones=ones)
    assert_close(y.ravel(), products * scale)


# Free sizes of 1 and 0


def test_a_free_size_of_one_broadcasts():
    add = function_of("g (float[a] x, float[b] z) => (float y) { y = Add(x, z) }")
    assert_equal(add([1], [10, 20]), [11, 21])
    assert_equal(add([10, 20], [1]), [11, 21])
    assert_equal(add([1], []), [])


def test_empty_tensors_give_identities():
    empty = counting(4, 0)
    assert_equal(result("t = Transpose(x) y = MatMul(x, t)", empty), np.zeros((4, 4)))
    assert_equal(result("y = ReduceMax(x, axes)", empty, axes=[1]), np.full((4, 1), -np.inf))
    assert_equal(result("s = Softmax(x) y = Concat<axis=1>(s, w)", empty, w=counting(4, 1)), counting(4, 1))


# Negative indices and steps


def test_slices_run_backwards():
    layer, digits = "y = Slice(x, start, end, axes, step)", counting(10)
    assert_equal(result(layer, digits, start=[9], end=[0], axes=[0], step=[-3]), [9, 6, 3])
    assert_equal(result(layer, digits, start=[-8], end=[INT64.min], axes=[-1], step=[-1]), [2, 1, 0])


def test_indices_count_from_the_end():
    assert_equal(result("y = Gather<axis=-1>(x, i)", counting(2, 3), i=[-1, -3]), [[2, 0], [5, 3]])
    assert_equal(result("y = GatherElements<axis=1>(x, i)", counting(2, 3), i=[[-1], [-3]]), [[2], [3]])


# Numbers


@pytest.mark.parametrize(
    "layer",
    ["Relu(x)", "Clip(x, k, k)", "Max(k, x)", "Min(x, k)", "ReduceMax(x)", "MaxPool<kernel_shape=[3]>(x)"],
)
def test_nan_is_not_lost(layer):
    assert np.isnan(result(f"y = {layer}", image(1, np.nan, 2), k=np.float32(0))).sum() == 1


def test_integers_keep_every_digit():
    big = 2**53 + 1
    assert_equal(result("a = Add(x, k) b = Max(a, x) y = ReduceSum(b)", [big, 0], "int64", k=2), [big + 4])
    assert_equal(result("y = Pow(x, k)", [3], "int64", k=39), [3**39])
    assert_equal(result("y = ArgMax(x)", [big - 1, big], "int64"), [1])


def test_integer_division_truncates():
    assert_equal(result("y = Div(x, k)", [-7, 7, -1], "int64", k=2), [-3, 3, 0])
    assert_equal(result("y = Mod(x, k)", [-7, 7], "int64", k=-2), [-1, -1])
    assert_equal(result("y = Mod<fmod=1>(x, k)", [-7, 7], "int64", k=-2), [-1, 1])
    assert_equal(result("y = Div(x, k)", [INT64.min], "int64", k=-1), [INT64.min])


def test_float16_does_not_overflow_inside_a_layer():
    x = np.float16([[-300, 300] * 256])
    assert_equal(result("y = LayerNormalization(x, k)", x, "float16", k=np.ones(512, np.float16)), x / 300)
    assert_equal(result("y = ReduceMean(x)", abs(x), "float16"), [[300]])
    assert_equal(result("y = ReduceL2(x)", np.float16([300, 400]), "float16"), [500])


def test_a_float16_mask_leaves_softmax_finite():
    mask = np.float16([0, np.finfo(np.float16).min, 0])
    assert_equal(
        result("m = Add(x, mask) y = Softmax(m)", [-60, -60, -60], "float16", mask=mask), [0.5, 0, 0.5]
    )
