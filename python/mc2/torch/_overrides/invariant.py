"""Puts our kernels in the place of PyTorch's, in its dispatcher."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

import torch

from ..._orders import Order, require_order
from .._order import require_default_order, tensor_core_layer
from . import strictness
from .dtensor.layer import dtensor_layer
from .inductor import refuse_cuda_code_while
from .layers import CudaKernelLayer, CudaLayer, KernelLayer, Layer, lock
from .listing import list_kernels, list_refusals

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_cuda_kernels = CudaKernelLayer(lambda: list_kernels("CUDA"))
_kernels = [KernelLayer(lambda: list_kernels("CPU")), _cuda_kernels, dtensor_layer]
_refusals = [Layer(lambda: list_refusals("CPU")), CudaLayer(lambda: list_refusals("CUDA"))]
refuse_cuda_code_while(lambda: _cuda_kernels.users > 0)


class invariant:
    """Makes PyTorch's ops on f32, bf16 and f16 invariant, on the CPU and CUDA and in all threads.

    It takes effect at once, as `torch.set_grad_enabled` does. So a plain call serves the rest
    of the process, and a `with` block or a decorator ends it again.

    An op on floats that is not known to be invariant raises `NotInvariantError`. With
    `strict=False`, PyTorch's own kernel runs it. Where uses are nested, the innermost decides.

    While one with `order="tensor_cores"` is open, matmuls of bf16 and f16 with a matrix have that
    order. Those of f32, `bmm` and attention keep the orders that they have without it.
    """

    def __init__(self, strict: bool = True, *, order: Order = None) -> None:
        require_order(order)
        self._strict, self._order = strict, order
        self._layers: list[Any] = [*_kernels, *_refusals * bool(strict)]
        self._layers += [tensor_core_layer] * bool(order)
        self._layers.append(strictness.Choice(bool(strict)))
        self._held: list[Any] = []
        self.__enter__()

    def __enter__(self) -> Self:
        with lock:
            for layer in self._layers[len(self._held) :]:
                layer.acquire()
                self._held.append(layer)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """PyTorch's kernels return once no other `invariant` is open."""
        with lock:
            while self._held:
                self._held.pop().release()

    def __call__(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        self.close()

        @functools.wraps(function)
        def decorated(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
            with invariant(self._strict, order=self._order):
                return function(*arguments, **named)

        return decorated


class _invariant_as_chosen(invariant):
    """It is strict unless an `invariant` that is open says otherwise."""

    def __init__(self) -> None:
        _keep_refusals()
        self._layers, self._held = [*_kernels, strictness.Choice(None)], []


@functools.cache
def _keep_refusals() -> None:
    """They take milliseconds to register, and refuse nothing while no `invariant` is open."""
    with lock:
        for layer in _refusals:
            layer.acquire()


def run_invariantly(function: Callable[..., Result], /, *arguments: Any, **named: Any) -> Result:
    if torch.compiler.is_compiling():
        return function(*arguments, **named)  # The backend sees to it.
    require_default_order("a sharded or compiled model")
    with _invariant_as_chosen():
        return function(*arguments, **named)


def run_without_strict(function: Callable[..., Result], /, *arguments: Any, **named: Any) -> Result:
    if torch.compiler.is_compiling():
        return function(*arguments, **named)
    require_default_order("a sharded or compiled model")
    with invariant(strict=False):
        return function(*arguments, **named)
