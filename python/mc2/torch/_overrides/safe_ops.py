"""The ops of PyTorch's that are known to be safe as they are."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

# They move or select values, or are one IEEE operation, or a fixed sequence of them for each
# row. Random numbers are here since they make inputs and weights.
_EXACT = """
    _aminmax _assert_async _assert_scalar _assert_tensor_metadata _conj_physical _copy_from
    _cummax_helper _cummin_helper _functional_assert_async _fused_sdp_choice _has_same_storage_numel
    _index_put_impl _lazy_clone _local_scalar_dense _nested_tensor_from_mask_left_aligned
    _new_zeros_with_same_feature_meta _prelu_kernel _reshape_copy _stack _to_copy _to_sparse
    _to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr _unique _unique2 _unsafe_index
    _unsafe_view abs adaptive_max_pool2d adaptive_max_pool3d all amax amin aminmax any argmax argmin
    bucketize cat ceil channel_shuffle clamp clamp_max clamp_min clone complex conj_physical
    constant_pad_nd copy copysign count_nonzero cummax cummin diag_embed diagonal_scatter embedding
    empty empty_like empty_permuted empty_strided eq equal eye fill flip floor fmax fmin frac frexp
    full full_like gather ge gt hardtanh heaviside im2col index index_copy index_fill index_put
    index_select is_pinned is_same_size is_set_to isin isinf isnan isneginf isposinf le leaky_relu
    lift lift_fresh_copy logical_and logical_not logical_or logical_xor lt masked_fill
    masked_scatter masked_select max max_pool2d_with_indices max_pool3d_with_indices maximum min
    minimum nan_to_num narrow_copy native_channel_shuffle ne neg new_empty new_empty_strided
    new_full new_ones new_zeros nextafter nonzero nonzero_static normal ones ones_like pixel_shuffle
    pixel_unshuffle rand rand_like randint randint_like randn randn_like random randperm reciprocal
    record_stream reflection_pad1d reflection_pad2d reflection_pad3d relu repeat repeat_interleave
    replication_pad1d replication_pad2d replication_pad3d resize resize_as roll round scalar_tensor
    scatter searchsorted select_scatter set sgn sign signbit slice_scatter split_with_sizes_copy
    stack take threshold tril triu trunc uniform unique_consecutive unique_dim
    unique_dim_consecutive unsafe_split unsafe_split_with_sizes where zero zeros zeros_like
"""

# The same holds for these on a CPU, where pools and scatters add their terms in the order of
# memory. CUDA's kernels may round otherwise, add in another order, or break ties otherwise.
_EXACT_ON_A_CPU = """
    _adaptive_avg_pool2d _adaptive_avg_pool3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d adaptive_avg_pool2d adaptive_avg_pool3d arange avg_pool2d avg_pool3d
    bincount col2im cumprod cumsum div floor_divide fmod hardshrink hardsigmoid hardswish histc
    index_add index_reduce kthvalue max_unpool2d max_unpool3d median mode mul nanmedian
    nll_loss2d_forward nll_loss_forward put remainder scatter_add scatter_reduce softshrink sort
    topk trace upsample_nearest1d upsample_nearest2d upsample_nearest3d
"""

# They take only integers.
_EXACT += """
    __ilshift_ __irshift_ __lshift_ __rshift_ bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor gcd lcm
"""

# They draw from PyTorch's generator, so a caller expects no invariance.
_DRAWING = """
    _philox_normal _philox_uniform _sample_dirichlet _standard_gamma bernoulli binomial cauchy
    exponential geometric log_normal multinomial native_dropout poisson rrelu_with_noise
"""

# They update weights or scale gradients.
_TRAINING = """
    _amp_foreach_non_finite_check_and_unscale _amp_update_scale _fused_adagrad _fused_adam
    _fused_adamw _fused_sgd
"""

# One kernel of an op for all devices can only call other ops. These few do their own arithmetic
# all the same, or choose among ops by the shapes.
_NOT_DELEGATING = """
    _grid_sampler_2d_cpu_fallback _nnpack_spatial_convolution ldexp linear mkldnn_convolution
"""

_DELEGATING_NAMESPACES = """
    _c10d_functional _c10d_functional_autograd _dtensor fsdp inductor mc2 prims profiler
    transformers
"""


@functools.cache
def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _name_of(op: Any) -> str:
    return str(op._schema.name).removeprefix("aten::").removesuffix("_")


def has_kernel(op: Any, key: str) -> bool:
    name = op.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
        name, key
    )


def promises_nothing(op: Any) -> bool:
    """Random numbers, gradients and optimisers are no part of a forward pass's bits."""
    name = _name_of(op)
    return op.namespace == "aten" and (
        "_backward" in name or name in _names(_DRAWING) or name in _names(_TRAINING)
    )


def moves_or_is_exact(op: Any, key: str = "CPU") -> bool:
    """For all arguments that `has_unsafe_form` lets pass."""
    if op.namespace != "aten":
        return False
    if _name_of(op) in _names(_EXACT_ON_A_CPU):
        return key == "CPU"
    if key == "CUDA" and any(argument.name == "reduce" for argument in op._schema.arguments):
        return False  # Its atomic additions come in any order.
    return (
        op.is_view
        or _name_of(op) in _names(_EXACT)
        or any(tag in op.tags for tag in (torch.Tag.inplace_view, torch.Tag.view_copy))
    )


def delegates(op: Any, key: str = "CPU") -> bool:
    """Whether it only calls other ops, through the dispatcher, and so is as safe as those."""
    if op.namespace == "c10d":
        return "reduce" not in op.name()  # The others only move data.
    if op.namespace != "aten":
        return op.namespace in _names(_DELEGATING_NAMESPACES)
    name = _name_of(op)
    return name == "rsub" or not (has_kernel(op, key) or name in _names(_NOT_DELEGATING))


#: Arguments that make an exact op add in an order of its own, or fuse a product into its sum.
_UNSAFE_UNLESS = {"accumulate": False, "alpha": 1}


def may_have_unsafe_form(op: Any) -> bool:
    return any(argument.name in _UNSAFE_UNLESS for argument in op._schema.arguments)


def has_unsafe_form(op: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> bool:
    names = (argument.name for argument in op._schema.arguments)
    given = dict(zip(names, arguments, strict=False)) | dict(named)
    return any(given.get(name, safe) != safe for name, safe in _UNSAFE_UNLESS.items())
