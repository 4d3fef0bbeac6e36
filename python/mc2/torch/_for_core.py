"""This module is the core's `TorchLayer`. Only `mc2._torch_seam` loads it."""

from typing import TYPE_CHECKING

from .._torch_seam import TorchLayer
from ._autograd.custom_ops import (
    all_gather_matmul,
    matmul,
    matmul_all_reduce,
    matmul_reduce_scatter,
)
from ._autograd.without_gradient import run_without_gradient
from ._process_groups import rendezvous_through

__all__ = [
    "all_gather_matmul",
    "matmul",
    "matmul_all_reduce",
    "matmul_reduce_scatter",
    "rendezvous_through",
    "run_without_gradient",
]

if TYPE_CHECKING:
    from . import _for_core

    # The core loads this module by name, so only this line makes mypy check it.
    _checked: TorchLayer = _for_core
