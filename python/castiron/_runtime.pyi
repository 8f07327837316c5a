from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Spec: TypeAlias = tuple[str, str, list[int | str], bool, bool, bool]

version: str

@final
class Runner:
    """Runs an engine on threads and memory of its own, one call at a time. `Engine.runner` makes one."""

    def run(self, feeds: Mapping[str, ArrayLike | Sequence[ArrayLike] | None]) -> dict[str, Any]:
        """Takes `{input name: array}`, and returns `{output name: array}` in the model's order."""

    def cancel(self) -> None:
        """Makes the call that another thread has in progress, if any, raise `CancelledError`."""

    @property
    def threads(self) -> int: ...
    @property
    def variant(self) -> str: ...

@final
class Engine:
    def save(self, path: bytes, /) -> None: ...
    def runner(self, device: bytes, threads: int, variant: bytes, /) -> Runner: ...
    def inputs(self) -> list[_Spec]: ...
    def outputs(self) -> list[_Spec]: ...
    def variants(self) -> list[tuple[str, bool]]: ...

def open(path: bytes, /) -> Engine: ...
def borrow(contents: NDArray[np.uint8], /) -> Engine: ...
