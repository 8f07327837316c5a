"""The options of recurrent layers, and freeing the batch of a model that was exported for one row."""

from functools import partial

import numpy as np
import pytest
from recurrent_cells import lstm_step, rnn_step, run_layer, seeded, sigmoid
from text_models import assert_close, engine_of, function_of

import castiron

X = seeded(0, 4, 2, 3) * 3


def expected(step, w, r, states):
    return run_layer(
        step, X, w, r, np.zeros((1, 2 * w.shape[1])), np.zeros((states, 1, 2, 5)), [4, 4], [False]
    )[0]


def clipped(function):
    return lambda x: function(np.clip(x, -0.5, 0.5))


@pytest.mark.parametrize(
    ("attributes", "options"),
    [
        ("input_forget = 1", {"input_forget": True}),
        ("clip = 0.5", {"f": clipped(sigmoid), "g": clipped(np.tanh)}),
        (
            'activations = ["HardSigmoid", "Softsign", "ScaledTanh"], activation_alpha = [0.3, 2.0],'
            "activation_beta = [0.4, 0.5]",
            {
                "f": lambda x: np.clip(0.3 * x + 0.4, 0, 1),
                "g": lambda x: x / (1 + abs(x)),
                "h": lambda x: 2 * np.tanh(0.5 * x),
            },
        ),
    ],
)
def test_lstm_options_with_peepholes(attributes, options):
    w, r, p = seeded(1, 1, 20, 3), seeded(2, 1, 20, 5), seeded(3, 1, 15)
    text = f'g (float[t,b,3] x) => (float y) {{ y = LSTM<{attributes}>(x, w, r, "", "", "", "", p) }}'
    step = partial(lstm_step, p=p.reshape(3, 5), **options)
    assert_close(function_of(text, w=w, r=r, p=p)(X), expected(step, w, r, 2))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Relu", lambda x: np.maximum(x, 0)),
        ("Affine", lambda x: x),
        ("LeakyRelu", lambda x: np.maximum(x, 0.01 * x)),
        ("ThresholdedRelu", lambda x: x * (x >= 1)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_activations_and_their_defaults(name, function):
    w, r = seeded(1, 1, 5, 3), seeded(2, 1, 5, 5)
    rnn = function_of(
        f'g (float[4,2,3] x) => (float y) {{ y = RNN<activations=["{name}"]>(x, w, r) }}', w=w, r=r
    )
    assert_close(rnn(X), expected(partial(rnn_step, f=function), w, r, 1))


def test_a_length_beyond_the_input_is_an_error():
    w = seeded(1, 1, 3, 3)
    rnn = function_of('g (float[t,b,3] x, int32[b] n) => (float y) { y = RNN(x, w, w, "", n) }', w=w)
    with pytest.raises(
        castiron.Error, match="layer 'y': its lengths range from 2 to 5, but must lie from 0 to 4"
    ):
        rnn(X, [5, 2])


def exported(make, head, shapes=None, state=""):
    """Two layers over [1, 1, 6], batch first, with the batch written into their states and reshapes."""
    text = f"""g (float[1,1,6] x {state and ", float[1,1,6] " + state}) => (float y) {{
        steps = Transpose<perm=[1,0,2]>(x)
        first = LSTM(steps, w, w, "", "", {state or "learned"}, zeros)
        between = Reshape(first, single)
        second = LSTM(between, w, w, "", "", zeros, zeros)
        moved = Transpose<perm=[0,2,1,3]>(second)
        flat = Reshape(moved, single)
        rows = Transpose<perm=[1,0,2]>(flat)
        {head} }}"""
    constants = {"w": seeded(1, 1, 24, 6), "learned": seeded(2, 1, 1, 6), "dense": seeded(3, 6, 2)}
    constants |= {"zeros": np.zeros((1, 1, 6), np.float32), "single": [1, 1, 6], "row": [1, -1]}
    return make(text, shapes=shapes, **constants)


@pytest.mark.parametrize("batch", [10, "batch"])
@pytest.mark.parametrize("head", ["y = MatMul(rows, dense)", "v = Reshape(rows, row) y = Gemm(v, dense)"])
def test_ten_rows_equal_each_row_alone(head, batch):
    alone, together = exported(function_of, head), exported(function_of, head, {"x": (batch, 1, 6)})
    x = seeded(4, 10, 1, 6)
    assert_close(together(x), np.concatenate([alone(row[None]) for row in x]))


@pytest.mark.parametrize("batch", [10, "batch"])
@pytest.mark.parametrize(
    ("head", "state", "message"),
    [
        ("y = Concat<axis=1>(learned, rows)", "", "layer 'y': cannot join shapes"),
        ("y = ReduceMean(rows)", "", "layer 'between': cannot reshape .*; layer 'y' would mix the rows"),
        ("y = Identity(rows)", "h0", "layer 'first': axis 0 of its initial state has size 1"),
    ],
)
def test_a_pinned_batch_is_explained_at_compile_time(head, state, message, batch):
    with pytest.raises(
        castiron.Error, match=f"^{message}.*\n.*holds axis 0 of input 'x' to 1.*dynamic_shapes"
    ):
        exported(engine_of, head, {"x": (batch, 1, 6)}, state)


def test_a_free_time_axis_is_not_taken_for_a_batch():
    with pytest.raises(
        castiron.Error, match="^layer 'between': cannot reshape .*\n.*holds axis 1 of input 'x'"
    ):
        exported(engine_of, "y = Identity(rows)", {"x": (1, "time", 6)})
