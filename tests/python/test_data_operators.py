"""Scatters, scans, selections and losses: free and zero sizes, bad indices, and odd sizes against peers."""

import numpy as np
import pytest
from one_layer import Fixed, Layer, assert_equal, fails_with, integers, normal
from onnx import helper, load_from_string

import castiron

f32 = np.float32


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_apply_repeated_indices_in_order(reduction):
    x = normal(5, 7, 3)
    operands = x, integers(-7, 7, 4, 11, 3), normal(4, 11, 3)
    Layer("ScatterElements", *operands, axis=1, reduction=reduction, free=True).assert_matches_peer()

    coordinates, updates = integers(-5, 5, 2, 19, 2), normal(2, 19, 3)
    expected = x.copy()
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}.get(reduction)
    for (row, column), update in zip(coordinates.reshape(-1, 2), updates.reshape(-1, 3), strict=True):
        expected[row, column] = combine(expected[row, column], update) if combine else update
    assert_equal(Layer("ScatterND", x, coordinates, updates, reduction=reduction)(), expected)


def test_scatters_check_each_axis():
    x = normal(3, 4)
    by_coordinates = Layer("ScatterND", x, [[0, 0]], f32([1]), free={1: [0], 2: [0]})
    assert_equal(by_coordinates(x, np.zeros((0, 2), np.int64), f32([])), x)
    for coordinate, message in (
        ([0, 4], "4 is out of range for an axis of size 4"),
        ([-4, 0], "-4 is out of range for an axis of size 3"),
    ):
        with fails_with(f"index {message}"):
            by_coordinates(x, [coordinate])
    with fails_with("axis 0 of its updates has size 2, but must have 1"):
        by_coordinates(x, [[0, 0]], f32([1, 2]))
    with fails_with("index 4 is out of range for an axis of size 4"):
        Layer("ScatterElements", x, [[4]], f32([[1]]), axis=1)()
    with fails_with("its indices have size 5 on axis 1, but its data only 4"):
        Layer("ScatterElements", x, [[0] * 5], normal(1, 5), free=True)()


@pytest.mark.parametrize(("op", "scan"), [("CumSum", np.cumsum), ("CumProd", np.cumprod)])
def test_scans_along_an_axis_chosen_at_run_time(op, scan):
    x = integers(1, 4, 3, 17, 5)
    layer = Layer(op, x, np.int32(0), opset=26, free=True, exclusive=1, reverse=1)
    for axis in range(-3, 3):
        inclusive = np.flip(scan(np.flip(x, axis), axis), axis)
        assert_equal(layer(x, np.int32(axis)), inclusive - x if op == "CumSum" else inclusive // x)
    assert layer(x[:, :0], np.int32(1)).shape == (3, 0, 5)
    with fails_with("axis 3 is out of range for rank 3"):
        layer(x, np.int32(3))


def test_half_precision_sums_do_not_stall():
    assert Layer("CumSum", np.ones(5000, np.float16), Fixed(0))()[-1] == 5000


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k(largest):
    x = integers(0, 9, 3, 41, 2).astype(f32)
    layer = Layer("TopK", x, [1], axis=1, largest=largest, outputs=2, free={0: [0, 1]})
    for k in 0, 1, 7, 41:
        layer.assert_matches_peer(x, [k])
    with fails_with("its k is 42, but axis 1 has 41 elements"):
        layer(x, [42])
    with fails_with("its k cannot be negative"):
        layer(x, [-1])


def test_nonzero():
    layer = Layer("NonZero", normal(1, 1, 1), free=True)
    sparse = f32(integers(0, 3, 5, 3, 37) == 0)
    for x in sparse, sparse * 0, sparse[:, :0], f32([[[np.nan, -0.0, 1e-37]]]):
        assert_equal(layer(x), np.array(np.nonzero(x)))
    assert Layer("NonZero", f32(2))().shape == (0, 1)


def test_compress():
    x = normal(3, 5)
    layer = Layer("Compress", x, [True], axis=-1, free=True)
    for condition in [], [0, 0], [1, 0, 1], [0, 0, 0, 0, 1, 0]:
        assert_equal(layer(x, np.array(condition, bool)), np.compress(condition, x, -1))
    with fails_with("index 5 is out of range"):
        layer(x, np.arange(6) == 5)


def test_unique_elements():
    layer = Layer("Unique", normal(1), outputs=4, free=True)
    for x in f32(integers(0, 50_000, 100_003)), f32([]), f32([np.nan, 1, np.nan, -0.0, 0]):
        for actual, expected in zip(layer(x), np.unique(x, True, True, True), strict=True):
            assert_equal(actual, expected)


@pytest.mark.parametrize("ascending", [0, 1])
def test_unique_slices(ascending):
    Layer(
        "Unique", integers(0, 2, 2, 61, 2), axis=1, sorted=ascending, outputs=4, free=True
    ).assert_matches_peer()


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    boxes, scores = np.abs(normal(2, 301, 4)), np.round(normal(2, 3, 301), 1)
    limits = [2**63 - 1], f32([0.3]), f32([0.2])
    layer = Layer(
        "NonMaxSuppression", boxes, scores, *limits, center_point_box=centred, free={0: [0, 1], 1: [0, 1, 2]}
    )
    layer.assert_matches_peer()
    layer.assert_matches_peer(boxes, scores, [5])
    for nothing in (
        (boxes, scores, [0]),
        (boxes, scores - 9),
        (boxes[:, :0], scores[..., :0]),
        (boxes, scores[:, :0]),
    ):
        assert layer(*nothing).shape == (0, 3)
    with fails_with("axis 1 of its boxes has size 300, but must have 301"):
        layer(boxes[:, 1:], scores)


def test_selections_from_a_fixed_size_of_zero():
    assert Layer("NonMaxSuppression", normal(0, 6, 4), normal(0, 1, 6), [3])().shape == (0, 3)
    assert Layer("Unique", normal(3, 0), axis=0)().shape == (1, 0)


@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence(time_axis):
    x = np.moveaxis(normal(5, 4, 3), 0, time_axis).copy()
    layer = Layer(
        "ReverseSequence", x, [5, 1, 2, 4], time_axis=time_axis, batch_axis=1 - time_axis, free=True
    )
    layer.assert_matches_peer()
    assert_equal(layer(x, [0] * 4), x)
    for length in -1, 6:
        with fails_with(f"a sequence's length is {length}, but there are 5 steps"):
            layer(x, [1, length, 1, 1])


def test_unpooling_undoes_pooling_at_an_odd_size():
    x, window = np.abs(normal(2, 3, 5, 7)), {"kernel_shape": [2, 2], "strides": [2, 2]}
    pool = Layer("MaxPool", x, outputs=2, **window)
    maxima, indices = pool()
    model = load_from_string(pool.model)
    model.graph.node.append(helper.make_node("Shape", ["x0"], ["shape"]))
    model.graph.node.append(helper.make_node("MaxUnpool", ["y0", "y1", "shape"], ["z"], **window))
    model.graph.output.append(helper.make_empty_tensor_value_info("z"))
    expected = np.zeros_like(x)
    expected.flat[indices] = maxima
    assert_equal(castiron.compile(model, target="native").run({"x0": x})["z"], expected)

    unpool = Layer("MaxUnpool", f32([[[1]]]), [[[0]]], kernel_shape=[2])
    for index in -1, 2:
        with fails_with(f"index {index} is out of range for a result of 2 elements"):
            unpool(f32([[[1]]]), [[[index]]])


def test_col2im():
    window = {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}
    layer = Layer("Col2Im", normal(2, 18, 24), [7, 7], [3, 2], free={0: [0, 1, 2]}, **window)
    layer.assert_matches_peer()
    with fails_with("its input has 23 blocks, but its image has room for 24"):
        layer(normal(2, 18, 23))


def test_determinant():
    layer = Layer("Det", normal(1, 1, 1), free=True)
    for x in normal(3, 1, 1), normal(5, 19, 19), normal(0, 2, 2), normal(2, 0, 0):
        np.testing.assert_allclose(layer(x), np.linalg.det(x.astype(np.float64)), rtol=1e-6)
    assert_equal(layer(f32([[[0, 1], [1, 0]], [[0, 1], [0, 2]], [[1, 2], [2, 4]]])), [-1, 0, 0])
    with fails_with("its matrices must be square, but are 2 by 3"):
        layer(normal(1, 2, 3))


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_losses(op):
    scores, targets = normal(3, 7, 5), integers(0, 7, 3, 5)
    targets[1] = -100
    layer = Layer(op, scores, targets, np.abs(normal(7)), ignore_index=-100, free=True)
    layer.assert_matches_peer()
    for target in -1, 7:
        with fails_with(f"a target is {target}, but there are 7 classes"):
            layer(scores, np.where(targets < 0, target, targets))


def test_an_ignored_target_adds_nothing_even_beside_infinity():
    scores = f32([[-np.inf, -np.inf], [-1, -2]])
    assert Layer("NegativeLogLikelihoodLoss", scores, [9, 1], ignore_index=9)() == 2


def test_dropout_runs_unless_it_would_draw():
    x = normal(5)
    layer = Layer("Dropout", x, f32(0), True)
    assert_equal(layer(), x)
    assert_equal(layer(x, f32(0.5), False), x)
    with fails_with("Dropout in training mode is not supported"):
        layer(x, f32(0.5), True)


def test_batch_norm_trains_by_having_more_outputs_before_opset_14():
    x, ones, zeros = normal(4, 3, 5), np.ones(3, f32), np.zeros(3, f32)
    actual = Layer("BatchNormalization", x, ones, zeros, zeros, ones, opset=9, outputs=5, momentum=0.75)()
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    y = (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)
    for ours, expected in zip(actual, [y, mean / 4, 0.75 + variance / 4, mean, variance], strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams(mode):
    pools = [np.unique(integers(-2, 5, 12, length), axis=0) for length in (1, 2, 3)]
    count = sum(map(len, pools))
    layer = Layer(
        "TfIdfVectorizer",
        integers(-3, 6, 3, 97),
        free=True,
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_int64s=np.concatenate([pool.ravel() for pool in pools]).tolist(),
        ngram_counts=[0, pools[0].size, pools[0].size + pools[1].size],
        ngram_indexes=list(range(count)),
        weights=normal(count).tolist(),
    )
    layer.assert_matches_peer()
    layer.assert_matches_peer(integers(-2, 5, 2, 1))
    assert_equal(layer(integers(0, 1, 2, 0)), np.zeros((2, count), f32))
