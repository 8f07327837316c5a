"""BERT as Hugging Face lays it out, and ViT as timm does. They spell attention in two ways."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from bench.trace import Size, Trace

VOCABULARY = 30522
_POSITIONS = 512
_PATCH = 16
_CLASSES = 1000


@dataclass(frozen=True)
class Encoder:
    """The defaults are those of BERT-base and ViT-B."""

    layers: int = 12
    heads: int = 12
    head_width: int = 64

    @property
    def width(self) -> int:
        return self.heads * self.head_width


def feed_forward(net: Trace, x: str, width: int) -> str:
    return net.linear("fc2", net.gelu(net.linear("fc1", x, width, 4 * width)), 4 * width, width)


def _bert_embeddings(net: Trace, tokens: str, types: str, length: Size, width: int) -> str:
    positions = net.slice(net.integers([range(_POSITIONS)]), 1, 0, net.size(tokens, 1, length))
    x = net.embedding("word_embeddings", tokens, VOCABULARY, width)
    x = net.op("Add", x, net.embedding("token_type_embeddings", types, 2, width))
    x = net.op("Add", x, net.embedding("position_embeddings", positions, _POSITIONS, width))
    return net.layer_norm("LayerNorm", x, width, 1e-12)


def _bert_attention(net: Trace, x: str, bias: str, batch: Size, length: Size, encoder: Encoder) -> str:
    def heads(name: str, *order: int) -> str:
        projected = net.linear(name, x, encoder.width, encoder.width)
        rows = net.size(projected, 0, batch), net.size(projected, 1, length)
        return net.transpose(net.reshape(projected, *rows, encoder.heads, encoder.head_width), *order)

    query, key, value = heads("query", 0, 2, 1, 3), heads("key", 0, 2, 3, 1), heads("value", 0, 2, 1, 3)
    scores = net.op("Div", net.op("MatMul", query, key), net.floats(encoder.head_width**0.5))
    shares = net.op("Softmax", net.op("Add", scores, bias), axis=-1)
    context = net.transpose(net.op("MatMul", shares, value), 0, 2, 1, 3)
    merged = net.reshape(context, net.size(context, 0, batch), net.size(context, 1, length), encoder.width)
    return net.linear("output", merged, encoder.width, encoder.width)


def bert(encoder: Encoder, batch: Size, length: Size) -> onnx.ModelProto:
    net, width = Trace(), encoder.width
    tokens, mask, types = (
        net.input(name, np.int64, (batch, length))
        for name in ("input_ids", "attention_mask", "token_type_ids")
    )
    kept = net.op("Cast", net.unsqueeze(net.unsqueeze(mask, 1), 2), to=TensorProto.FLOAT)
    bias = net.op("Mul", net.op("Sub", net.floats(1), kept), net.floats(np.finfo(np.float32).min))
    with net.scope("embeddings"):
        x = _bert_embeddings(net, tokens, types, length, width)
    for number in range(encoder.layers):
        with net.scope(f"encoder.layer.{number}"):
            with net.scope("attention"):
                attended = _bert_attention(net, x, bias, batch, length, encoder)
                x = net.layer_norm("LayerNorm", net.op("Add", attended, x), width, 1e-12)
            x = net.layer_norm("LayerNorm", net.op("Add", feed_forward(net, x, width), x), width, 1e-12)
    pooled = net.op("Tanh", net.dense("pooler", net.select(x, 1, 0), width, width))
    return net.model(
        {"last_hidden_state": (x, (batch, length, width)), "pooler_output": (pooled, (batch, width))}
    )


def _scaled_dot_product_attention(net: Trace, query: str, key: str, value: str) -> str:
    """The exporter works the scale out from the query's shape, and gives half of it to each side."""
    width = net.slice(net.op("Shape", query), 0, -1, np.iinfo(np.int64).max)
    scale = net.op("Div", net.floats([1]), net.op("Sqrt", net.op("Cast", width, to=TensorProto.FLOAT)))
    sides = (net.op("Mul", side, net.op("Sqrt", scale)) for side in (query, net.transpose(key, 0, 1, 3, 2)))
    return net.op("MatMul", net.op("Softmax", net.op("MatMul", *sides), axis=-1), value)


def _vit_attention(net: Trace, x: str, batch: Size, tokens: int, encoder: Encoder) -> str:
    rows = net.size(x, 0, batch), tokens
    packed = net.linear("qkv", x, encoder.width, 3 * encoder.width)
    packed = net.transpose(net.reshape(packed, *rows, 3, encoder.heads, encoder.head_width), 2, 0, 3, 1, 4)
    parts = net.outputs_of("Split", 3, packed, net.integers([1, 1, 1]), axis=0)
    context = _scaled_dot_product_attention(net, *(net.squeeze(part, 0) for part in parts))
    merged = net.reshape(net.transpose(context, 0, 2, 1, 3), *rows, encoder.width)
    return net.linear("proj", merged, encoder.width, encoder.width)


def _patches(net: Trace, images: str, width: int) -> str:
    weight = net.weight("weight", (width, 3, _PATCH, _PATCH), (3 * _PATCH**2) ** -0.5)
    window = [_PATCH, _PATCH]
    x = net.op("Conv", images, weight, net.weight("bias", (width,), 0.1), kernel_shape=window, strides=window)
    flat = net.op("Concat", net.slice(net.op("Shape", x), 0, 0, 2), net.integers([-1]), axis=0)
    return net.transpose(net.op("Reshape", x, flat, allowzero=0), 0, 2, 1)


def vit(encoder: Encoder, batch: Size, size: tuple[int, int]) -> onnx.ModelProto:
    net, width = Trace(), encoder.width
    tokens = (size[0] // _PATCH) * (size[1] // _PATCH) + 1
    with net.scope("patch_embed"):
        x = _patches(net, net.input("input", np.float32, (batch, 3, *size)), width)
    first = net.expand(net.weight("cls_token", (1, 1, width), 0.5), net.size(x, 0, batch), -1, -1)
    x = net.op("Add", net.op("Concat", first, x, axis=1), net.weight("pos_embed", (1, tokens, width), 0.5))
    for number in range(encoder.layers):
        with net.scope(f"blocks.{number}"):
            normal = net.layer_norm("norm1", x, width, 1e-6)
            with net.scope("attn"):
                attended = _vit_attention(net, normal, batch, tokens, encoder)
            x = net.op("Add", x, attended)
            x = net.op("Add", x, feed_forward(net, net.layer_norm("norm2", x, width, 1e-6), width))
    logits = net.dense("head", net.select(net.layer_norm("norm", x, width, 1e-6), 1, 0), width, _CLASSES)
    return net.model({"logits": (logits, (batch, _CLASSES))})
