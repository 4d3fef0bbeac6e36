"""The packed forms in which torch_npu's matmuls take scales and int4."""

import torch
from torch import Tensor

from .._errors import InvalidArgumentError, InvalidTypeError


def npu_trans_quant_param(
    scale: Tensor, offset: Tensor | None = None, round_mode: int | None = 0
) -> Tensor:
    """An int64 with the first 19 bits of each scale, which `round_mode` 1 rounds and 0 cuts."""
    if scale.dtype is not torch.float32:
        raise InvalidTypeError(f"scale is {scale.dtype}, but must be torch.float32")
    if round_mode not in (None, 0, 1):
        raise InvalidArgumentError(f"round_mode is {round_mode}, but must be 0 or 1")
    bits = scale.view(torch.int32).long()
    if round_mode:
        bits = bits + 0xFFF + (bits >> 13 & 1)
    packed = bits & 0xFFFFE000 | 1 << 46
    if offset is None:
        return packed
    return packed | (offset.round().clamp(-256, 255).long() & 0x1FF) << 37


def npu_convert_weight_to_int4pack(weight: Tensor, inner_k_tiles: int = 0) -> Tensor:
    """Each int32 holds eight weights of a row, the first in its lowest bits."""
    if weight.is_floating_point() or weight.shape[-1] % 8 or ((weight < -8) | (weight > 7)).any():
        raise InvalidArgumentError(
            f"weight is {weight.dtype} of the shape {tuple(weight.shape)}, but must have integers "
            "from -8 to 7, in a multiple of 8 columns"
        )
    codes = weight.to(torch.int8)
    return (codes[..., ::2] & 15 | codes[..., 1::2] << 4).contiguous().view(torch.int32)
