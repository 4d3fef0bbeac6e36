"""Weights that are quantised in blocks, in the layout of the op `block_matmul`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .._errors import InvalidArgumentError
from .._library import bundled

#: So many terms share a scale, so many columns make a panel, and so many terms lie side by side.
TERMS, COLUMNS, QUAD = 32, 16, 4
BITS = {"int8": 8, "int4": 4}

BLOCK_MATMUL = bundled("block_matmul")
_QUANTIZE = bundled("quantize_blocks")
#: The weights that are read at once.
_CHUNK = 1 << 18


def quantize_rows(
    read: Callable[[int, int], Tensor], rows: int, terms: int, bits: int, name: str
) -> tuple[Tensor, Tensor]:
    """Returns the codes and scales of an N x K matrix, of which `read` gives runs of rows."""
    panels, blocks = -(-rows // COLUMNS), -(-terms // TERMS)
    codes = torch.empty(
        (panels, blocks, TERMS * COLUMNS * bits // 8), dtype=torch.int8, device="cpu"
    )
    scales = torch.empty((panels, blocks, COLUMNS), dtype=torch.float16, device="cpu")
    step = max(_CHUNK // max(COLUMNS * terms, 1), 1)
    for first in range(0, panels, step):
        count = min(step, panels - first)
        w = read(first * COLUMNS, min((first + count) * COLUMNS, rows))
        if w.shape != (count * COLUMNS, blocks * TERMS):
            w = functional.pad(w, (0, blocks * TERMS - terms, 0, count * COLUMNS - len(w)))
        integers, steps = _QUANTIZE(None, w.reshape(-1, TERMS), 2.0 ** (bits - 1))
        if not steps.isfinite().all():
            raise InvalidArgumentError(
                f"{name} has a weight of {w.abs().max().item()}, which no scale in f16 covers"
            )
        quads = integers.view(torch.int32).view(count, COLUMNS, blocks, TERMS // QUAD)
        if bits == 4:
            low, high = quads.chunk(2, -1)
            quads = low | high << 4
        into = codes[first : first + count].view(torch.int32).unflatten(-1, (-1, COLUMNS))
        into.copy_(quads.permute(0, 2, 3, 1))
        scales[first : first + count] = steps.view(count, COLUMNS, blocks).transpose(1, 2)
    return codes, scales


def dequantize_rows(codes: Tensor, scales: Tensor, rows: Tensor, terms: int) -> Tensor:
    """In f32, in which the products are exact. `rows` is a vector of their numbers."""
    panel, column = rows >> 4, rows & (COLUMNS - 1)
    by_column = codes.unflatten(-1, (-1, COLUMNS, QUAD)).permute(0, 3, 1, 2, 4)
    stored = by_column[panel, column].flatten(2)
    if stored.shape[-1] == TERMS:
        integers = stored ^ -128
    else:
        integers = torch.cat([stored & 15, stored >> 4 & 15], -1) - 8
    steps = scales.transpose(1, 2)[panel, column].unsqueeze(-1)
    return torch.mul(integers.float(), steps.float()).flatten(1)[:, :terms]
