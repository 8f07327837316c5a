"""A tiny seeded decoder, run step by step with its key-value cache through one engine."""

import numpy as np
import pytest
from model_support import checked, greedy_tokens

from bench.encoders import feed_forward
from bench.trace import Trace

LAYERS, HEADS, HEAD_WIDTH, VOCABULARY, POSITIONS = 2, 3, 8, 50, 32
WIDTH = HEADS * HEAD_WIDTH
CACHE = ("batch", HEADS, "past", HEAD_WIDTH)


def attention(net, x, layer, bias, outputs):
    """GPT-2's: its causal mask is a slice of a stored triangle."""
    rows = net.size(x, 0, "batch"), net.size(x, 1, "length")
    packed = net.outputs_of("Split", 3, net.linear("c_attn", x, WIDTH, 3 * WIDTH), axis=2)
    query, *new = (net.transpose(net.reshape(part, *rows, HEADS, HEAD_WIDTH), 0, 2, 1, 3) for part in packed)
    cached = []
    for role, part in zip(("key", "value"), new, strict=True):
        cached.append(net.op("Concat", net.input(f"past.{layer}.{role}", np.float32, CACHE), part, axis=-2))
        outputs[f"present.{layer}.{role}"] = cached[-1], ("batch", HEADS, "total", HEAD_WIDTH)
    key, value = cached
    total = net.size(key, 2, "total")
    triangle = net.op("Cast", net.integers(np.tri(POSITIONS)), to=9)
    visible = net.slice(net.slice(triangle, 0, net.op("Sub", total, rows[1]), total), 1, 0, total)
    scores = net.op(
        "Div", net.op("MatMul", query, net.transpose(key, 0, 1, 3, 2)), net.floats(HEAD_WIDTH**0.5)
    )
    scores = net.op("Add", net.op("Where", visible, scores, net.floats(np.finfo(np.float32).min)), bias)
    context = net.transpose(net.op("MatMul", net.op("Softmax", scores, axis=-1), value), 0, 2, 1, 3)
    return net.linear("c_proj", net.reshape(context, *rows, WIDTH), WIDTH, WIDTH)


def decoder():
    net, outputs = Trace(), {}
    tokens, positions = (
        net.input(name, np.int64, ("batch", "length")) for name in ("input_ids", "position_ids")
    )
    mask = net.unsqueeze(
        net.unsqueeze(net.input("attention_mask", np.int64, ("batch", "past + length")), 1), 2
    )
    bias = net.op("Mul", net.op("Sub", net.floats(1), net.op("Cast", mask, to=1)), net.floats(-10000))
    x = net.op(
        "Add",
        net.embedding("wte", tokens, VOCABULARY, WIDTH),
        net.embedding("wpe", positions, POSITIONS, WIDTH),
    )
    for layer in range(LAYERS):
        with net.scope(f"h.{layer}"):
            x = net.op("Add", x, attention(net, net.layer_norm("ln_1", x, WIDTH, 1e-5), layer, bias, outputs))
            x = net.op("Add", x, feed_forward(net, net.layer_norm("ln_2", x, WIDTH, 1e-5), WIDTH))
    logits = net.linear("lm_head", net.layer_norm("ln_f", x, WIDTH, 1e-5), WIDTH, VOCABULARY)
    return net.model({"logits": (logits, ("batch", "length", VOCABULARY)), **outputs})


@pytest.fixture(scope="module")
def run():
    return checked(decoder().SerializeToString())


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (3, 4)])
def test_steps_with_the_cache_equal_one_pass_without(run, shape):
    prompt = np.random.default_rng(shape).integers(VOCABULARY, size=shape)
    empty = np.zeros((len(prompt), HEADS, 0, HEAD_WIDTH), np.float32)
    tokens = greedy_tokens(run, prompt, LAYERS, empty, steps=20)
    at_once = greedy_tokens(run, np.hstack([prompt, tokens[:, :-1]]), LAYERS, empty, steps=1)
    np.testing.assert_array_equal(at_once, tokens[:, -1:])
    assert len(np.unique(tokens)) > 3
