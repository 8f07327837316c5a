"""Attention and ONNX Runtime's fused operators, in cases that onnx's own tests leave out."""

import numpy as np
import pytest
from model_support import checked
from onnx import helper

import castiron

RNG = np.random.default_rng(0)
MICROSOFT = "com.microsoft"
# Batch, queries and past keys. As sizes of inputs' axes, these are left free.
B, L, P = 3, 5, 7
FREE = {B: "batch", L: "length", P: "past", P + L: "total"}


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def int32(values):
    return np.array(values, np.int32)


def one_layer(operator, inputs, outputs="y", free=False, opset=24, **attributes):
    """The model and its feeds. Letters name the outputs. None leaves out an input, and a space an output."""
    feeds = {f"x{i}": array for i, array in enumerate(inputs) if array is not None}
    names = [f"x{i}" if f"x{i}" in feeds else "" for i in range(len(inputs))]
    domain, _, name = operator.rpartition(".")
    node = helper.make_node(name, names, list(map(str.strip, outputs)), "layer", domain=domain, **attributes)
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [FREE.get(n, n) if free else n for n in x.shape]
        )
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs.replace(" ", "")]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(
        helper.make_graph([node], "test", ports, results), opset_imports=opsets, ir_version=10
    )
    return model.SerializeToString(), feeds


def case(operator, *inputs, **options):
    return pytest.param(operator, inputs, options, id=operator)


def fused(operator, *inputs, **options):
    return case(f"{MICROSOFT}.{operator}", *inputs, **options)


X, SCALE, SHIFT, BIAS = normal(B, L, 8), normal(8), normal(8), normal(8)
QKV = normal(B, 4, L, 6), normal(B, 2, L, 6), normal(B, 2, L, 8)
PACKED = normal(B, L, 24), normal(B, L, 12), normal(B, L, 16)
PAST = normal(B, 2, P, 6), normal(B, 2, P, 8)
# The second row is padded on the left, and the last is all padding.
PADDING = int32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1], [0, 0, 0, 0, 0]])
SOME_PADDING = int32([[1] * 12, [0] * 2 + [1] * 10, [1] * 9 + [0] * 3])
PROJECTION = X, normal(8, 24) / 3, normal(24)
CONVOLUTION = normal(B, 4, 6, 6), normal(8, 2, 2, 2), BIAS
EMBEDDINGS = (
    *(RNG.integers(n, size=(B, L), dtype=np.int32) for n in (20, 2)),
    *(normal(n, 8) for n in (20, 9, 2)),
)

CASES = [
    case("Attention", *QKV, RNG.random((B, 1, L, P + L)) < 0.8, *PAST, outputs="ykv", is_causal=1),
    case("Attention", *PACKED, normal(4, L, P + L), *PAST, outputs="ykv", q_num_heads=4, kv_num_heads=2),
    case("Attention", *QKV, None, None, None, np.array([5, 2, 4]), softcap=2.0, scale=0.7),
    case(
        "RotaryEmbedding",
        QKV[0],
        normal(9, 2),
        normal(9, 2),
        RNG.integers(9, size=(B, L)),
        rotary_embedding_dim=4,
    ),
    case("RotaryEmbedding", X, normal(B, L, 2), normal(B, L, 2), num_heads=2, interleaved=1),
    case("TensorScatter", normal(B, 2, P, 6), QKV[1], np.array([0, 2, 1])),
    case("TensorScatter", normal(B, P, 8), X, np.array([6, 16, 0]), axis=1, mode="circular"),
    case("SimplifiedLayerNormalization", X, SCALE, epsilon=0.1),
    fused("Gelu", X),
    fused("BiasGelu", X, BIAS),
    fused("FastGelu", X),
    fused("FastGelu", X, BIAS),
    fused("QuickGelu", X),
    fused("QuickGelu", X, alpha=0.5),
    fused("FusedMatMul", X, normal(6, 8), transB=1, alpha=0.25),
    fused("FusedMatMul", X, normal(B, L, 4), transA=1),
    fused("FusedMatMul", normal(L, B, 2, 4), normal(6, B, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    fused("FusedMatMul", normal(8), normal(B, 8, 4), transA=1),
    fused("FusedGemm", normal(B, 6), normal(8, 6), BIAS, transB=1, beta=0.5, activation="Tanh"),
    fused("FusedGemm", normal(B, 6), normal(6, 8), activation="LeakyRelu", activation_alpha=0.3),
    fused(
        "FusedGemm", normal(B, 6), normal(6, 8), activation="Selu", activation_alpha=2.0, activation_gamma=0.5
    ),
    fused(
        "FusedConv", *CONVOLUTION, group=2, strides=[2, 1], activation="Clip", activation_params=[-1.0, 2.0]
    ),
    fused("FusedConv", *CONVOLUTION, group=2, activation="HardSigmoid", activation_params=[0.1, 0.4]),
    fused("FusedConv", *CONVOLUTION, normal(B, 8, 6, 6), group=2, pads=[1, 0, 0, 1], activation="Relu"),
    fused("SkipLayerNormalization", X, normal(B, L, 8), SCALE, SHIFT, BIAS, outputs="y  s", epsilon=0.1),
    fused("SkipLayerNormalization", X, normal(L, 8), SCALE),
    fused("SkipSimplifiedLayerNormalization", X, normal(B, L, 8), SCALE, BIAS, outputs="y  s", epsilon=0.1),
    fused("EmbedLayerNormalization", *EMBEDDINGS, SCALE, SHIFT, int32(np.tri(B, L)), outputs="yms"),
    fused("EmbedLayerNormalization", *EMBEDDINGS, SCALE, SHIFT, None, int32([[8, 0, 3, 3, 1]]), outputs="ym"),
    fused("Attention", *PROJECTION, num_heads=2),
    fused("Attention", *PROJECTION, PADDING, num_heads=2, mask_filter_value=-3.0),
    fused("Attention", *PROJECTION, PADDING, num_heads=2, mask_filter_value=-3.0, unidirectional=1),
    fused("Attention", *PROJECTION, int32([5, 1, 4]), num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.2),
    fused("Attention", *PROJECTION, int32([5, 2, 4, 0, 1, 2]), num_heads=4),
    fused(
        "Attention", *PROJECTION, int32(RNG.random((B, L, L)) < 0.8), None, normal(1, 2, L, L), num_heads=2
    ),
    fused(
        "Attention",
        *PROJECTION,
        SOME_PADDING,
        normal(2, B, 2, P, 4),
        outputs="yp",
        num_heads=2,
        unidirectional=1,
    ),
    fused(
        "MultiHeadAttention", X, normal(B, P, 8), normal(B, P, 12), normal(28), int32([7, 1, 4]), num_heads=2
    ),
    fused("MultiHeadAttention", PACKED[1], PAST[0], normal(B, 2, P, 6), normal(36), num_heads=2),
    fused(
        "MultiHeadAttention",
        *(X, normal(B, L, 8), normal(B, L, 8), normal(24), SOME_PADDING, normal(B, 1, L, P + L)),
        *(normal(B, 2, P, 4), normal(B, 2, P, 4)),
        outputs="ykv",
        num_heads=2,
        unidirectional=1,
    ),
]


@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@pytest.mark.parametrize(("operator", "inputs", "options"), CASES)
def test_layer_matches_onnx_runtime(operator, inputs, options, free):
    model, feeds = one_layer(operator, inputs, free=free, **options)
    checked(model)(feeds)


def run(operator, *inputs, **options):
    model, feeds = one_layer(operator, inputs, **options)
    return castiron.compile(model, target="native").run(feeds)


def shares(queries, keys, *inputs, **options):
    """All scores are equal, so each query shares its attention evenly among the keys that it sees."""
    zeros = [np.zeros((1, 1, length, 2), np.float32) for length in (queries, keys)]
    return run("Attention", *zeros, np.eye(keys, dtype=np.float32)[None, None], *inputs, **options)["y"][0, 0]


@pytest.mark.parametrize("mask", [np.array([[1, 1], [0, 0]], bool), np.float32([[0, 0], [-np.inf, -np.inf]])])
def test_a_query_that_sees_no_key_gives_zeros(mask):
    assert shares(2, 2, mask).tolist() == [[0.5, 0.5], [0, 0]]


def test_causal_queries_end_where_the_real_keys_do():
    seen = shares(2, 5, None, None, None, np.array([3]), is_causal=1) > 0
    assert seen.tolist() == [[1, 1, 0, 0, 0], [1, 1, 1, 0, 0]]


def test_a_window_bounds_each_side():
    seen = shares(3, 5, opset=25, left_window_size=1, right_window_size=2) > 0
    assert seen.tolist() == [[1, 1, 1, 0, 0], [1, 1, 1, 1, 0], [0, 1, 1, 1, 1]]


def test_float16_scores_do_not_overflow():
    large = np.full((1, 1, 2, 64), 300, np.float16)
    np.testing.assert_array_equal(run("Attention", large, large, large)["y"], large)


def refusal(message, operator, *inputs, **options):
    return pytest.param(operator, inputs, options, message, id=message)


@pytest.mark.parametrize(
    ("operator", "inputs", "options", "message"),
    [
        refusal("3 query heads cannot share 2 key heads", "Attention", normal(B, 3, L, 6), *QKV[1:]),
        refusal("axis 2 of its value has size 7, but must have 5", "Attention", *QKV[:2], PAST[1]),
        refusal("its mask covers 6 keys, but there are 5", "Attention", *QKV, normal(L, 6)),
        refusal("width 24 does not divide into 5 heads", "Attention", *PACKED, q_num_heads=5, kv_num_heads=1),
        refusal("out of range", "TensorScatter", normal(B, P, 8), X, np.array([3, 0, 0])),
        refusal("out of range", "RotaryEmbedding", QKV[0], normal(9, 3), normal(9, 3), np.full((B, L), 9)),
        refusal("with do_rotary", f"{MICROSOFT}.Attention", *PROJECTION, num_heads=2, do_rotary=1),
        refusal(
            "'Clip' takes 2 parameters", f"{MICROSOFT}.FusedConv", *CONVOLUTION, group=2, activation="Clip"
        ),
    ],
)
def test_refusal_names_the_layer(operator, inputs, options, message):
    with pytest.raises(castiron.Error, match=f"'layer'.*{message}"):
        run(operator, *inputs, **options)
