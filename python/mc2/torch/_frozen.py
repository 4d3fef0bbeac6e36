"""Packed copies of the weights that the user has promised to leave alone."""

import functools
import weakref
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._matmuls import pack

Model = TypeVar("Model", bound=nn.Module)

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def _layout_of(weights: Tensor) -> tuple[Any, ...]:
    return weights.shape, weights.stride(), weights.dtype


class _Copy:
    def __init__(self, parameter: Tensor, is_transposed: bool) -> None:
        matrix = parameter.detach().t() if is_transposed else parameter.detach()
        self.layouts = (_layout_of(matrix), _layout_of(matrix.t()))
        self.packed = pack(matrix)
        self.parameter = weakref.ref(parameter)
        self.version = None if parameter.is_inference() else parameter._version
        self.is_stale = False
        # Another tensor may get this address later.
        self.finalizer = weakref.finalize(
            parameter.untyped_storage(), _copies.pop, parameter.data_ptr(), None
        )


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
    if copy.is_stale or (copy.version is not None and copy.version != parameter._version):
        copy.packed = pack(weights.t() if is_transposed else weights)
        copy.version = None if copy.version is None else parameter._version
        copy.is_stale = False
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
                    copy.is_stale = True

    register_optimizer_step_post_hook(mark_stale)


def is_frozen(layer: nn.Module) -> bool:
    return _pack_layer in layer._load_state_dict_post_hooks.values()


def freeze(model: Model) -> Model:
    """Packs the weights of its linear layers: faster, with the same bits, for a second copy.

    `load_state_dict`, an optimiser's step and in-place ops are followed. After a change through
    `.data`, NumPy or shared memory, call this again.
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
