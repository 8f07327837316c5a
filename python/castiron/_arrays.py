"""Converts the inputs that a runner cannot take as they are. Its native code calls these."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from castiron._arguments import encoded, refusal
from castiron._errors import InputError


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype
    return np.dtype(name)


def as_dict(feeds: object, input_names: Iterable[str]) -> dict[object, object]:
    if isinstance(feeds, Mapping):
        return {name: feeds[name] for name in feeds}
    example = ", ".join(f"{name!r}: array" for name in input_names)
    raise refusal("the inputs", "a mapping from names to arrays", feeds, f"write run({{{example}}})")


def unknown_name(name: object) -> bytes:
    """The name as a C string, for the runtime to refuse."""
    return encoded(name, "an input's name").replace(b"\0", b"\\0")


def as_input(name: str, value: object, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A dense, row-major array of `dtype`. An array's type must match; Python's numbers take the model's."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InputError(f"input {name!r} has masked elements", "give them values with .filled()")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {name!r} cannot be read as an array: {error}") from error
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        array = _adopt_type(name, array, dtype)
    if array.dtype.kind == "O" and not isinstance(value, np.ndarray):
        raise InputError(f"input {name!r} is of type {type(value).__name__}, not an array of {dtype.name}")
    if array.dtype != dtype and array.dtype != dtype.newbyteorder():
        raise InputError(
            f"input {name!r} has type {array.dtype.name}, but the model takes {dtype.name}",
            f"convert it with .astype({dtype.name!r})",
        )
    return np.asarray(array, dtype, order="C")


def _adopt_type(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    # Floats may round, but not overflow.
    lost = converted != array if dtype.kind in "biu" else np.isinf(converted) & np.isfinite(array)
    if lost.any():
        raise InputError(f"input {name!r} holds {array[lost].flat[0]}, which is not a value of {dtype.name}")
    return converted
