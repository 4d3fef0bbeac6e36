"""The ops of PyTorch's that are known to be safe as they are."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

# They move or select values, or are one IEEE operation, or a fixed sequence of them for each
# row. Random numbers are here since they make inputs and weights; dropout's are not.
_EXACT = """
    _assert_async _assert_scalar _assert_tensor_metadata _conj_physical _copy_from
    _functional_assert_async _has_same_storage_numel _lazy_clone _local_scalar_dense
    _new_zeros_with_same_feature_meta
    _reshape_copy _stack _to_copy _unique2 _unsafe_index _unsafe_view abs all amax amin aminmax any
    arange argmax argmin bucketize cat ceil clamp clamp_max clamp_min clone col2im constant_pad_nd
    copy copysign count_nonzero cummax cummin cumsum diag_embed diagonal_scatter div embedding
    empty empty_like empty_permuted empty_strided eq equal eye fill flip floor fmax fmin full
    full_like gather ge gt hardtanh histc im2col index index_copy index_fill index_select
    is_pinned is_same_size is_set_to isin isinf isnan isneginf isposinf kthvalue le leaky_relu
    lift lift_fresh_copy logical_and logical_not logical_or logical_xor lt masked_fill
    masked_scatter masked_select max max_pool2d_with_indices maximum median min minimum mul
    nan_to_num narrow_copy ne neg new_empty new_empty_strided new_full new_ones new_zeros
    nll_loss_forward nonzero normal ones ones_like pixel_shuffle rand rand_like randint
    randint_like randn randn_like random randperm reciprocal reflection_pad1d reflection_pad2d
    relu repeat repeat_interleave replication_pad1d replication_pad2d resize resize_as roll round
    scalar_tensor searchsorted select_scatter set sgn sign signbit slice_scatter sort
    split_with_sizes_copy stack take threshold topk tril triu trunc uniform unique_consecutive
    unsafe_split unsafe_split_with_sizes where zero zeros zeros_like _index_put_impl index_put
    index_add scatter
"""

# They only call other ops, through the dispatcher, and so are as safe as those.
_DELEGATING = """
    _fused_rms_norm _native_batch_norm_legit _native_batch_norm_legit_no_training _safe_softmax add
    celu dot logsumexp mean mv norm rsub std_mean sub sum var_mean xlogy
"""


@functools.cache
def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _name_of(op: Any) -> str:
    return str(op._schema.name).removeprefix("aten::").removesuffix("_")


def moves_or_is_exact(op: Any) -> bool:
    """For all arguments that `has_unsafe_form` lets pass."""
    return op.namespace == "aten" and (
        op.is_view
        or _name_of(op) in _names(_EXACT)
        or any(tag in op.tags for tag in (torch.Tag.inplace_view, torch.Tag.view_copy))
    )


def delegates(op: Any) -> bool:
    if op.namespace != "aten":
        if op.namespace in ("c10d", "_c10d_functional"):
            return "reduce" not in op.name()  # The others only move data.
        return op.namespace in ("mc2", "profiler", "transformers")
    has_own_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CPU")
    name = _name_of(op)
    return not has_own_kernel and (name in _names(_DELEGATING) or name.startswith("_foreach_"))


#: Arguments that make an exact op add in an order of its own, or round as it likes.
_UNSAFE_UNLESS = {"accumulate": False, "alpha": 1, "reduce": None, "rounding_mode": None}


def may_have_unsafe_form(op: Any) -> bool:
    return any(argument.name in _UNSAFE_UNLESS for argument in op._schema.arguments)


def has_unsafe_form(op: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> bool:
    names = (argument.name for argument in op._schema.arguments)
    given = dict(zip(names, arguments, strict=False)) | dict(named)
    return any(given.get(name, safe) != safe for name, safe in _UNSAFE_UNLESS.items())
