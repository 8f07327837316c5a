"""Writes an ONNX graph as PyTorch's tracing exporter does, with its names and its arithmetic on shapes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

# A number, or a name: of a free axis in a signature, and elsewhere of the int64 scalar that holds the size.
Size = int | str


class Trace:
    """Values are known by their names. Weights are seeded, and none is all zeros or all ones."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._scopes: list[str] = []
        self._uses: Counter[str] = Counter()

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scopes.append(name)
        yield
        self._scopes.pop()

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[Size]) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def outputs_of(self, operator: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        stem = "/".join(["", *self._scopes, operator])
        name = f"{stem}_{self._uses[stem]}" if self._uses[stem] else stem
        self._uses[stem] += 1
        outputs = [f"{name}_output_{number}" for number in range(count)]
        self._nodes.append(helper.make_node(operator, inputs, outputs, name=name, **attributes))
        return outputs

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.outputs_of(operator, 1, *inputs, **attributes)[0]

    def integers(self, value: ArrayLike) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    def floats(self, value: ArrayLike) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    def weight(self, role: str, shape: Sequence[int], deviation: float, mean: float = 0.0) -> str:
        name = ".".join([*self._scopes, role])
        drawn = self._rng.standard_normal(shape, np.float32) * np.float32(deviation) + np.float32(mean)
        self._weights.append(numpy_helper.from_array(drawn, name))
        return name

    def size(self, x: str, axis: int, declared: Size) -> Size:
        """x.size(axis), which the exporter folds unless the axis is free."""
        if isinstance(declared, int):
            return declared
        return self.op("Gather", self.op("Shape", x), self.integers(axis), axis=0)

    def shape(self, *sizes: Size) -> str:
        if all(isinstance(size, int) for size in sizes):
            return self.integers(sizes)
        parts = [
            self.integers([size]) if isinstance(size, int) else self.unsqueeze(size, 0) for size in sizes
        ]
        return self.op("Concat", *parts, axis=0)

    def reshape(self, x: str, *sizes: Size) -> str:
        return self.op("Reshape", x, self.shape(*sizes), allowzero=0)

    def transpose(self, x: str, *order: int) -> str:
        return self.op("Transpose", x, perm=order)

    def unsqueeze(self, x: str, axis: int) -> str:
        return self.op("Unsqueeze", x, self.integers([axis]))

    def squeeze(self, x: str, axis: int) -> str:
        return self.op("Squeeze", x, self.integers([axis]))

    def slice(self, x: str, axis: int, start: Size, stop: Size) -> str:
        return self.op("Slice", x, self.shape(start), self.shape(stop), self.integers([axis]))

    def select(self, x: str, axis: int, index: int) -> str:
        return self.op("Gather", x, self.integers(index), axis=axis)

    def expand(self, x: str, *sizes: Size) -> str:
        """x.expand(sizes), where -1 keeps an axis."""
        wanted = self.op("Reshape", self.shape(*sizes), self.integers([-1]))
        one = numpy_helper.from_array(np.ones(1, np.int64))
        ones = self.op("ConstantOfShape", self.op("Shape", wanted), value=one)
        kept = self.op("Equal", wanted, self.op("Mul", ones, self.integers(-1)))
        return self.op("Expand", x, self.op("Where", kept, ones, wanted))

    def linear(self, name: str, x: str, inputs: int, outputs: int) -> str:
        """nn.Linear of three or more axes."""
        with self.scope(name):
            product = self.op("MatMul", x, self.weight("weight", (inputs, outputs), inputs**-0.5))
            return self.op("Add", self.weight("bias", (outputs,), 0.1), product)

    def dense(self, name: str, x: str, inputs: int, outputs: int) -> str:
        """nn.Linear of a matrix."""
        with self.scope(name):
            weight = self.weight("weight", (outputs, inputs), inputs**-0.5)
            return self.op("Gemm", x, weight, self.weight("bias", (outputs,), 0.1), transB=1)

    def embedding(self, name: str, indices: str, count: int, width: int) -> str:
        with self.scope(name):
            return self.op("Gather", self.weight("weight", (count, width), 0.5), indices)

    def layer_norm(self, name: str, x: str, width: int, epsilon: float) -> str:
        with self.scope(name):
            scale, bias = self.weight("weight", (width,), 0.1, mean=1), self.weight("bias", (width,), 0.1)
            return self.op("LayerNormalization", x, scale, bias, axis=-1, epsilon=epsilon)

    def gelu(self, x: str) -> str:
        erf = self.op("Erf", self.op("Div", x, self.floats(2**0.5)))
        return self.op("Mul", self.op("Mul", x, self.op("Add", erf, self.floats(1))), self.floats(0.5))

    def model(self, outputs: Mapping[str, tuple[str, Sequence[Size]]]) -> onnx.ModelProto:
        """Takes each output's name, with its value and its shape."""
        names = {value: name for name, (value, _) in outputs.items()}
        for node in self._nodes:
            for values in (node.input, node.output):
                values[:] = [names.get(value, value) for value in values]
        signature = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, (_, shape) in outputs.items()
        ]
        graph = helper.make_graph(self._nodes, "main_graph", self._inputs, signature, self._weights)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8, producer_name="castiron"
        )
