"""The types by which PyTorch sees a shard. All have the shape and the data of this rank's part.

    ShardParameter   what a layer holds. Ops do not notice it, so a forward pass pays nothing.
    ShardTensor      its data and its state. Copies and element-wise results keep the placement.
    ShardGradient    its gradient. A norm, or another reduction to one number, is the whole's.

A tensor gets its type in place, so that ties, optimisers and views stay as they are.
"""

import copy
import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch._C import DisableTorchFunctionSubclass
from torch.utils import _pytree
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ..._collectives import all_reduce
from ..._errors import NotSupportedError
from .._frozen import PLAIN_TYPES
from .placements import Marks, marks_of, placement_of, require_own, sharding_of

_COPIES = {
    *("clone", "contiguous", "copy", "cpu", "cuda", "data", "detach", "pin_memory", "to", "type"),
    *("bfloat16", "double", "float", "half", "type_as"),
    *("empty_like", "full_like", "ones_like", "zeros_like"),
}
#: Python's operators and PyTorch's aliases, which have no op with the tag `pointwise`.
_ARITHMETIC = {"absolute", "divide", "isfinite", "multiply", "negative", "rdiv", "rpow", "subtract"}
_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}
_REDUCTIONS = {
    *("amax", "amin", "count_nonzero", "max", "mean", "median", "min", "nansum", "std", "sum"),
    *("var", *_NORMS),
}
_MIXING = {
    *("addmm", "addmv", "baddbmm", "bmm", "dot", "einsum", "inner", "matmul", "mm", "mv"),
    *("cosine_similarity", "cumsum", "kthvalue", "normalize", "quantile", "rmatmul", "sort"),
    *("qr", "std_mean", "svd", "svd_lowrank", "tensordot", "topk", "var_mean", "vdot"),
    *_REDUCTIONS,
}


class _Step(threading.local):
    #: The optimiser in whose step we are, if it is not known to be element-wise.
    optimizer: object = None


watched_step = _Step()


def mark(tensor: Tensor, kind: type[Tensor], marks: Marks) -> Tensor:
    tensor.__class__ = kind
    vars(tensor).update(marks)
    return tensor


def unmark(tensor: Tensor) -> None:
    tensor.__class__ = Tensor
    for field in marks_of(tensor):
        del vars(tensor)[field]


def local(tensor: Tensor) -> Tensor:
    """The same memory, as a tensor that does not say that it is a shard."""
    with DisableTorchFunctionSubclass():
        return Tensor.detach(tensor)


def gather(tensor: Tensor) -> Tensor:
    """The whole, on every rank."""
    shard, comm = sharding_of(marks_of(tensor))
    return shard.gather(local(tensor), comm)


def own_part(name: str, given: Tensor, own: Tensor) -> Tensor:
    """What to load in the place of `own`. A tensor of the wrong shape is the loader's to refuse."""
    marks = marks_of(own)
    if given.shape == marks["global_shape"]:
        shard, comm = sharding_of(marks)
        return shard.take(local(given), comm.rank)
    require_own(name, given, own)
    # A parameter that two layers are assigned keeps them tied.
    return local(given) if isinstance(given, ShardTensor) else given


def _name_of(function: Any) -> str:
    owner = function.__self__ if function.__name__ == "__get__" else function
    return str(getattr(owner, "__name__", "")).strip("_")


@functools.cache
def _is_element_wise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    forms = [getattr(packet, form) for form in getattr(packet, "overloads", list)()]
    is_tagged = any(torch.Tag.pointwise in form.tags for form in forms)
    return name in _COPIES or name in _ARITHMETIC or is_tagged


def _tensors_in(*values: Any) -> list[Tensor]:
    return [each for each in _pytree.tree_leaves(values) if isinstance(each, Tensor)]


def is_shard(value: object) -> bool:
    return isinstance(value, Tensor) and bool(placement_of(value))


def _refuse_across_shards(name: str, tensor: Tensor, group: Any) -> None:
    """Data parallelism that is written by hand would mix them as DistributedDataParallel does."""
    ranks = len(sharding_of(marks_of(tensor))[0].runs)
    if distributed.get_world_size(group) == distributed.get_world_size() == ranks:
        raise NotSupportedError(
            f"torch.distributed.{name} would mix the different shards that the {ranks} ranks hold "
            f"of a tensor of the shape {list(placement_of(tensor)['global_shape'])}. Their "
            "gradients are already complete, and mc2.torch.full_state_dict gives whole weights"
        )


def _call_in_step(name: str, function: Any, arguments: Any, named: dict[str, Any]) -> Any:
    """Follows all that an optimiser derives from a shard, its state included."""
    base = name.removeprefix("foreach_")
    is_binary = base in ("max", "min") and len(_tensors_in(arguments[1:2])) == 1
    if (base in _MIXING or base.startswith(("linalg_", "fft_"))) and not is_binary:
        optimizer, watched_step.optimizer = watched_step.optimizer, None
        raise NotSupportedError(
            f"{type(optimizer).__name__} combines the elements of a tensor with {name}, but "
            "this rank holds only a shard of it. Use an element-wise optimiser such as AdamW, "
            "or train only parameters that are whole, such as LoRA's"
        )
    result = function(*arguments, **named)
    written = arguments[:1] if name.startswith("foreach_") and result is None else ()
    for tensor in _tensors_in(result, written):
        if type(tensor) is Tensor:
            tensor.__class__ = ShardTensor
    return result


class ShardTensor(Tensor):
    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Any,
        arguments: Any = (),
        named: dict[str, Any] | None = None,
    ) -> Any:
        call = cls._call if watched_step.optimizer is None else _call_in_step
        with DisableTorchFunctionSubclass():
            return call(_name_of(function), function, arguments, named or {})

    @classmethod
    def _call(cls, name: str, function: Any, arguments: Any, named: dict[str, Any]) -> Any:
        if name == "copy" and len(placed := list(filter(is_shard, arguments))) == 2:
            require_own("the source of copy_", placed[1], placed[0])
        if name in ("all_reduce", "broadcast", "reduce") and is_shard(arguments[0]):
            _refuse_across_shards(name, arguments[0], named.get("group"))
        result = function(*arguments, **named)
        if type(result) is not Tensor or not _is_element_wise(name):
            return result
        # An op in place leaves its target's type alone, unless it overwrites all of it.
        if arguments and result is arguments[0] and name != "copy":
            return result
        given = (*arguments, *named.values())
        shards = [each for each in given if isinstance(each, ShardTensor)]
        if shards and all(
            each.shape == result.shape and placement_of(each) == placement_of(shards[0])
            for each in shards
        ):
            mark(result, cls, marks_of(shards[0]))
        return result

    def _plain(self) -> Tensor:
        return mark(local(self).requires_grad_(self.requires_grad), Tensor, placement_of(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A file holds a plain tensor, so that it can be read without mc2."""
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return mark(copy.deepcopy(self._plain(), memo), type(self), marks_of(self))


class ShardGradient(ShardTensor):
    @classmethod
    def _call(cls, name: str, function: Any, arguments: Any, named: dict[str, Any]) -> Any:
        # The function itself runs on the whole, which gives it the bits of one rank.
        if name == "foreach_norm":
            tensors, *others = arguments
            return tuple(function([cls._whole(each)], *others, **named)[0] for each in tensors)
        if name in _REDUCTIONS and arguments and named.get("dim") is None:
            first, *others = arguments
            if all(each is None for each in others[name in _NORMS :][:1]):
                return function(cls._whole(first), *others, **named)
        result = super()._call(name, function, arguments, named)
        if name == "amp_foreach_non_finite_check_and_unscale":
            # GradScaler must skip a step on all ranks or on none.
            gradients, found, *_ = arguments
            if shards := list(filter(is_shard, gradients)):
                found.copy_(all_reduce(found, sharding_of(marks_of(shards[0]))[1], "max"))
        return result

    @staticmethod
    def _whole(tensor: Tensor) -> Tensor:
        if not (isinstance(tensor, ShardGradient) and placement_of(tensor)):
            return tensor
        if tensor.requires_grad and torch.is_grad_enabled():
            raise NotSupportedError("a reduction of a sharded gradient cannot be differentiated")
        return gather(tensor)


class ShardParameter(nn.Parameter):
    @property
    def grad(self) -> Tensor | None:
        gradient: Tensor | None = Tensor.grad.__get__(self)  # type: ignore[union-attr]
        if gradient is not None and type(gradient) in (Tensor, ShardTensor):
            mark(gradient, ShardGradient, marks_of(self))
        return gradient

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        Tensor.grad.__set__(self, gradient)  # type: ignore[union-attr]

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    @property
    def data(self) -> Tensor:
        # A compiled graph's first run is under a mode that reads this, and takes no subclass.
        kind = Tensor if is_in_torch_dispatch_mode() else ShardTensor
        return mark(Tensor.data.__get__(self), kind, marks_of(self))  # type: ignore[attr-defined]

    @data.setter
    def data(self, data: Tensor) -> None:
        Tensor.data.__set__(self, data)  # type: ignore[attr-defined]

    def detach(self) -> Tensor:
        return mark(super().detach(), ShardTensor, marks_of(self))

    def clone(self, **named: Any) -> Tensor:
        return mark(super().clone(**named), ShardTensor, marks_of(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if id(self) not in memo:
            twin = nn.Parameter(local(self).clone(), self.requires_grad)
            memo[id(self)] = mark(twin, ShardParameter, marks_of(self))
        return memo[id(self)]


PLAIN_TYPES.add(ShardParameter)
