"""nn.LSTM with the batch first, and a dense head on its last step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from bench.trace import Size, Trace


@dataclass(frozen=True)
class Stack:
    features: int
    units: int
    layers: int
    outputs: int


TINY = Stack(features=6, units=50, layers=1, outputs=1)
WIDE = Stack(features=128, units=256, layers=2, outputs=10)


def _layer(net: Trace, number: int, steps: str, features: int, units: int, zeros: str) -> str:
    weights = (
        net.weight(f"weight_ih_l{number}", (1, 4 * units, features), features**-0.5),
        net.weight(f"weight_hh_l{number}", (1, 4 * units, units), units**-0.5),
        net.weight(f"bias_l{number}", (1, 8 * units), 0.1),
    )
    states = (net.slice(zeros, 0, number, number + 1) for _ in ("hidden", "cell"))
    return net.squeeze(net.outputs_of("LSTM", 3, steps, *weights, "", *states, hidden_size=units)[0], 1)


def lstm(stack: Stack, batch: Size, length: Size) -> onnx.ModelProto:
    net = Trace()
    x = net.input("input", np.float32, (batch, length, stack.features))
    with net.scope("lstm"):
        states = net.shape(stack.layers, net.size(x, 0, batch), stack.units)
        zeros = net.op("ConstantOfShape", states, value=numpy_helper.from_array(np.zeros(1, np.float32)))
        x = net.transpose(x, 1, 0, 2)
        for number in range(stack.layers):
            x = _layer(net, number, x, stack.units if number else stack.features, stack.units, zeros)
        x = net.transpose(x, 1, 0, 2)
    result = net.dense("head", net.select(x, 1, -1), stack.units, stack.outputs)
    return net.model({"output": (result, (batch, stack.outputs))})
