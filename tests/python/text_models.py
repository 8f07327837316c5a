"""Small models in ONNX's text syntax, compiled to engines."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

import castiron


def parsed(text, opset=19, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items())
    return model


def engine_of(text, opset=19, shapes=None, **initializers):
    return castiron.compile(parsed(text, opset, **initializers), target="native", shapes=shapes)


def function_of(text, opset=19, shapes=None, **initializers):
    """Takes the inputs in order, as arrays, numbers or lists, and gives the output, or several as a list."""
    engine = engine_of(text, opset, shapes, **initializers)

    def call(*values):
        feeds = {
            spec.name: _as_input(value, spec.dtype) for spec, value in zip(engine.inputs, values, strict=True)
        }
        outputs = list(engine.run(feeds).values())
        return outputs[0] if len(outputs) == 1 else outputs

    return call


def _as_input(value, dtype):
    """A tuple stands for a sequence."""
    if isinstance(value, tuple):
        return [np.asarray(member, dtype) for member in value]
    return None if value is None else np.asarray(value, dtype)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def assert_equal(actual, expected):
    """Shapes included. A tuple stands for a sequence."""
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_equal(*pair)
    else:
        np.testing.assert_array_equal(actual, np.asarray(expected, actual.dtype), strict=True)


def assert_close(actual, expected):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
