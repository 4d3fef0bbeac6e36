"""Packed copies of the weights that the user has promised to leave alone."""

import ctypes
import functools
import weakref
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._matmuls import pack

Model = TypeVar("Model", bound=nn.Module)

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
_GLIMPSE_BYTES = 256


def _layout_of(weights: Tensor) -> tuple[Any, ...]:
    return weights.shape, weights.stride(), weights.dtype


def _glimpse(weights: Tensor) -> bytes:
    """Nothing reports a write by a collective, or through `.data`, but most change these bytes."""
    return ctypes.string_at(weights.data_ptr(), min(weights.nbytes, _GLIMPSE_BYTES))


class _Copy:
    def __init__(self, parameter: Tensor, is_transposed: bool) -> None:
        matrix = parameter.detach().t() if is_transposed else parameter.detach()
        self.layouts = (_layout_of(matrix), _layout_of(matrix.t()))
        self.parameter = weakref.ref(parameter)
        self.refresh(parameter, matrix)
        # Another tensor may get this address later.
        self.finalizer = weakref.finalize(
            parameter.untyped_storage(), _copies.pop, parameter.data_ptr(), None
        )

    def refresh(self, parameter: Tensor, matrix: Tensor) -> None:
        self.packed = pack(matrix)
        self.version = None if parameter.is_inference() else parameter._version
        self.glimpse: bytes | None = _glimpse(matrix)


# By the address of the first element, since kernels see only views of a parameter.
_copies: dict[int, _Copy] = {}


def packed_or_live(weights: Tensor, is_transposed: bool = False) -> Any:
    """K x N weights for a kernel."""
    copy = _copies.get(weights.data_ptr())
    if (
        copy is None
        or copy.layouts[is_transposed] != (weights.shape, weights.stride(), weights.dtype)
        or (parameter := copy.parameter()) is None
    ):
        return weights.t() if is_transposed else weights
    if copy.glimpse != _glimpse(weights) or (
        copy.version is not None and copy.version != parameter._version
    ):
        copy.refresh(parameter, weights.t() if is_transposed else weights)
    return copy.packed


def is_linear(module: nn.Module) -> bool | None:
    """True if its weight is N x K, False if it is K x N, and None if it is no linear layer."""
    if isinstance(module, nn.Linear):
        return True
    if type(module).__name__ == "Conv1D":  # Of Hugging Face.
        return False
    return getattr(module, "mc2_is_transposed", None)


def forget(parameter: Tensor) -> None:
    if copy := _copies.pop(parameter.data_ptr(), None):
        copy.finalizer.detach()


def _pack_layer(layer: nn.Module, incompatible_keys: object = None) -> None:
    weights = layer.weight
    if (
        isinstance(weights, nn.Parameter)
        and type(weights) is nn.Parameter
        and weights.is_cpu
        and weights.dtype in FLOATS
        and weights.numel()
        and 0 not in weights.stride()
    ):
        forget(weights)
        _copies[weights.data_ptr()] = _Copy(weights, bool(is_linear(layer)))


@functools.cache
def _watch_optimizers() -> None:
    """Fused ones change weights without a new version."""

    def mark_stale(optimizer: torch.optim.Optimizer, *arguments: object) -> None:
        for group in optimizer.param_groups if _copies else ():
            for parameter in group["params"]:
                if type(parameter) is nn.Parameter and (copy := _copies.get(parameter.data_ptr())):
                    copy.glimpse = None

    register_optimizer_step_post_hook(mark_stale)


def is_frozen(layer: nn.Module) -> bool:
    return _pack_layer in layer._load_state_dict_post_hooks.values()


def freeze(model: Model) -> Model:
    """Packs the weights of its linear layers: faster, with the same bits, for a second copy.

    `load_state_dict`, an optimiser's step and in-place ops are followed. Other writes, as by
    a collective or through `.data`, show only if they change the first elements: call this again.
    """
    _watch_optimizers()
    for layer in model.modules():
        if is_linear(layer) is not None:
            _pack_layer(layer)
            if not is_frozen(layer):
                layer.register_load_state_dict_post_hook(_pack_layer)
    return model


def unfreeze(model: Model) -> Model:
    """Frees the packed copies. Kernels read the live weights again."""
    for layer in filter(is_frozen, model.modules()):
        hooks = layer._load_state_dict_post_hooks
        del hooks[next(key for key, hook in hooks.items() if hook is _pack_layer)]
        if isinstance(layer.weight, Tensor):
            forget(layer.weight)
    return model
