"""Packed copies of weights, which are used only while the weights are known to be unchanged.

No version counter sees a write through `.data`, by a fused optimiser or by a collective. So a
packed weight's storage is marked as copy-on-write, and PyTorch clears that mark whenever it hands
out a pointer that could write. No other tensor shares the memory, so nothing is ever copied.
"""

import collections
import contextlib
import weakref
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch._C import _data_address, _is_cow_tensor, _storage_address  # type: ignore[attr-defined]

from .._matmuls import pack
from .._orders import Order

Model = TypeVar("Model", bound=nn.Module)

HALVES = (torch.bfloat16, torch.float16)
FLOATS = (torch.float32, *HALVES)
#: Those that change no op's meaning. The type of sharded parameters adds itself.
PLAIN_TYPES: set[type] = {Tensor, nn.Parameter}


def _layout_of(weights: Tensor) -> tuple[Any, ...]:
    return weights.shape, weights.stride(), weights.storage_offset(), weights.dtype


def _is_aliased(parameter: Tensor) -> bool:
    """An alias may be an array of NumPy's, which writes with a pointer that it already has."""
    storage = parameter.untyped_storage()  # This object is the second user.
    users: int = parameter._use_count()  # type: ignore[attr-defined]
    return users > 1 or torch._C._storage_Use_Count(storage._cdata) > 2


def _mark(parameter: Tensor) -> bool:
    """False for memory that is not PyTorch's own, for which it has no test but this."""
    try:
        torch._lazy_clone(parameter.detach())
    except RuntimeError:
        return False
    return True


def _view_that_keeps_the_mark(matrix: Tensor) -> Tensor:
    storage = torch._C._construct_storage_from_data_pointer(
        _data_address(matrix), matrix.device, matrix.untyped_storage().nbytes()
    )
    view = torch.empty(0, dtype=matrix.dtype, device=matrix.device)
    return view.set_(storage, matrix.storage_offset(), matrix.shape, matrix.stride())


class _Copy:
    def __init__(self, parameter: Tensor, is_transposed: bool) -> None:
        self.parameter = weakref.ref(parameter)
        self.is_transposed = is_transposed
        self.address = _storage_address(parameter)
        self.layouts: tuple[Any, ...] = ()
        self.packed: Any = None
        #: A GPU's kernels for each order have their own layout.
        self.order: Order = None
        # Another storage may get this address later.
        self.finalizer = weakref.finalize(
            parameter.untyped_storage(), _copies.pop, self.address, None
        )

    def pack_or_wait(self) -> None:
        parameter = self.parameter()
        if parameter is None or _copies.get(_storage_address(parameter)) is not self:
            return
        if not _is_aliased(parameter):
            if not _mark(parameter):
                return
            # Another thread may have begun to write before the mark.
            if not _is_aliased(parameter):
                matrix = parameter.detach().t() if self.is_transposed else parameter.detach()
                self.layouts = (_layout_of(matrix), _layout_of(matrix.t()))
                self.packed = pack(_view_that_keeps_the_mark(matrix), order=self.order)
                return
        _waiting.append(self)


#: By the address of the storage, since kernels see only views of a parameter.
_copies: dict[int, _Copy] = {}
#: Those with no packed form. A call's own weights are aliased, so later calls pack them.
_waiting: collections.deque[_Copy] = collections.deque()


def packed_or_given(weights: Tensor, is_transposed: bool, order: Order = None) -> Any:
    """The packed copy, if there is one that is up to date."""
    if not (_copies or _waiting):
        return weights
    copy = _copies.get(_storage_address(weights))
    if _waiting:
        with contextlib.suppress(IndexError):  # Another thread may take the last.
            # A queue in the order of the calls would otherwise never get anywhere.
            _waiting.rotate(-(_waiting[0] is copy))
            _waiting.popleft().pack_or_wait()
    if copy is not None and (packed := copy.packed) is not None:
        if not _is_cow_tensor(weights):
            copy.packed = None
            _waiting.append(copy)
        elif copy.layouts[is_transposed] == _layout_of(weights):
            if copy.order == order:
                return packed
            copy.packed, copy.order = None, order
            _waiting.append(copy)
    return weights


def packed_or_live(weights: Tensor, is_transposed: bool = False, order: Order = None) -> Any:
    """K x N weights for a kernel of that order."""
    found = packed_or_given(weights, is_transposed, order)
    return weights.mT if is_transposed and found is weights else found


def readable(tensor: Tensor) -> Tensor:
    """The same memory, for a kernel that only reads it. A frozen weight then stays packed."""
    is_marked = _storage_address(tensor) in _copies and _is_cow_tensor(tensor)
    return _view_that_keeps_the_mark(tensor) if is_marked else tensor


def is_linear(module: nn.Module) -> bool | None:
    """True if its weight is N x K, False if it is K x N, and None if it is no linear layer."""
    if isinstance(module, nn.Linear):
        return True
    if type(module).__name__ == "Conv1D":  # Of Hugging Face.
        return False
    return getattr(module, "mc2_is_transposed", None)


def forget(parameter: Tensor) -> None:
    if copy := _copies.pop(_storage_address(parameter), None):
        copy.finalizer.detach()


def _packable_weights(layer: nn.Module) -> Tensor | None:
    weights = layer._parameters.get("weight")
    is_packable = (
        isinstance(weights, nn.Parameter)
        and type(weights) in PLAIN_TYPES
        and weights.dtype in FLOATS
        and weights.numel()
        and 0 not in weights.stride()
        # Another process may write shared memory. On CUDA, `_mark` declines that.
        and (weights.is_cuda or (weights.is_cpu and not weights.is_shared()))
    )
    return cast(Tensor, weights) if is_packable else None


def _pack_layer(layer: nn.Module, incompatible_keys: object = None) -> None:
    if (weights := _packable_weights(layer)) is not None:
        forget(weights)
        copy = _copies[_storage_address(weights)] = _Copy(weights, bool(is_linear(layer)))
        copy.pack_or_wait()


def _own_memory(layer: nn.Module) -> None:
    """A checkpoint's weights are often mapped from its file."""
    weights = _packable_weights(layer)
    if weights is not None and weights.is_cpu and not _is_aliased(weights):
        forget(weights)
        if not _mark(weights):
            with torch.inference_mode(weights.is_inference()):
                weights.data = weights.data.clone()


def is_frozen(layer: nn.Module) -> bool:
    return _pack_layer in layer._load_state_dict_post_hooks.values()


def freeze(model: Model) -> Model:
    """Packs the weights of its linear layers: faster, with the same bits, for a second copy.

    A weight that may have been written is read in place until it has been packed again.
    """
    for layer in model.modules():
        if is_linear(layer) is not None:
            _own_memory(layer)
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
