"""Puts our kernels in the place of PyTorch's, in its dispatcher."""

import collections
import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, Self, TypeVar

import torch

from . import strictness
from .dtensor.layer import dtensor_layer
from .listing import Override, list_kernels, list_refusals

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Layer:
    """Overrides that are in place while they have users."""

    def __init__(self, list_overrides: Callable[[], list[Override]]) -> None:
        self.list_overrides = list_overrides
        self.users = 0
        self.overrides: list[Override] = []
        self.libraries: dict[str, torch.library.Library] = {}
        self.retired: collections.deque[object] = collections.deque(maxlen=16)

    def acquire(self) -> None:
        if self.users == 0:
            self.overrides = self.list_overrides()
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
                for op, key, function in self.overrides:
                    if op.namespace not in self.libraries:
                        self.libraries[op.namespace] = torch.library.Library(op.namespace, "IMPL")
                    self.libraries[op.namespace].impl(
                        op, function, key, with_keyset=key == "BackendSelect", allow_override=True
                    )
        self.users += 1

    def release(self) -> None:
        self.users -= 1
        if self.users:
            return
        if threading.active_count() > 1:
            # Another thread may be inside the dispatcher, waiting for the GIL to call one.
            self.retired.append(
                [torch.library.get_kernel(op, key) for op, key, _ in self.overrides]
            )
        while self.libraries:
            self.libraries.popitem()[1]._destroy()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with _lock:
            self.acquire()
        try:
            yield
        finally:
            with _lock:
                self.release()


class _KernelLayer(Layer):
    """The fused path of nn.MultiheadAttention has a softmax and matmuls of its own."""

    def acquire(self) -> None:
        super().acquire()
        if self.users == 1:
            self.had_fast_path = torch.backends.mha.get_fastpath_enabled()
            torch.backends.mha.set_fastpath_enabled(False)

    def release(self) -> None:
        if self.users == 1:
            torch.backends.mha.set_fastpath_enabled(self.had_fast_path)
        super().release()


_lock = threading.RLock()
_kernels = _KernelLayer(list_kernels)
_refusals = Layer(list_refusals)


class invariant:
    """Makes PyTorch's CPU ops on f32, bf16 and f16 invariant, in all threads.

    It takes effect at once, as `torch.set_grad_enabled` does. So a plain call serves the rest
    of the process, and a `with` block or a decorator ends it again.

    An op on floats that is not known to be invariant raises `NotInvariantError`. With
    `strict=False`, PyTorch's own kernel runs it. Where uses are nested, the innermost decides.
    """

    def __init__(self, strict: bool = True) -> None:
        self._strict = strict
        self._layers: list[Any] = [_kernels, dtensor_layer, *[_refusals] * bool(strict)]
        self._layers.append(strictness.Choice(bool(strict)))
        self._held: list[Any] = []
        self.__enter__()

    def __enter__(self) -> Self:
        with _lock:
            for layer in self._layers[len(self._held) :]:
                layer.acquire()
                self._held.append(layer)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """PyTorch's kernels return once no other `invariant` is open."""
        with _lock:
            while self._held:
                self._held.pop().release()

    def __call__(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        self.close()

        @functools.wraps(function)
        def decorated(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
            with invariant(self._strict):
                return function(*arguments, **named)

        return decorated


class _invariant_as_chosen(invariant):
    """It is strict unless an `invariant` that is open says otherwise."""

    def __init__(self) -> None:
        _keep_refusals()
        self._layers, self._held = [_kernels, dtensor_layer, strictness.Choice(None)], []


@functools.cache
def _keep_refusals() -> None:
    """They take milliseconds to register, and refuse nothing while no `invariant` is open."""
    with _lock:
        _refusals.acquire()


def run_invariantly(function: Callable[..., Result], /, *arguments: Any, **named: Any) -> Result:
    if torch.compiler.is_compiling():
        return function(*arguments, **named)  # The backend sees to it.
    with _invariant_as_chosen():
        return function(*arguments, **named)


def run_without_strict(function: Callable[..., Result], /, *arguments: Any, **named: Any) -> Result:
    if torch.compiler.is_compiling():
        return function(*arguments, **named)
    with invariant(strict=False):
        return function(*arguments, **named)
