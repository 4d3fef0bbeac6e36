"""Clips the gradients of a sharded model by the norm of the whole."""

import math

import torch
from torch import Tensor, nn

from ..._collectives import all_reduce
from .._parallel.holders import find_shards
from .._parallel.tensors import local


@torch.no_grad()
def clip_grad_norm_(model: nn.Module, max_norm: float) -> Tensor:
    """As PyTorch's function does with the 2-norm of the unsharded model, which it returns.

    PyTorch's gathers each gradient. This one sends one number, so its last bits follow the ranks.
    """
    comm, shards = find_shards(model)
    square = torch.zeros((), dtype=torch.float64)
    for parameter in model.parameters():
        counts_here = comm is None or comm.rank == 0 or parameter in shards
        if parameter.grad is not None and counts_here:
            own = torch.linalg.vector_norm(local(parameter.grad), dtype=torch.float32).double()
            square += (own * own).cpu()
    total = square if comm is None else all_reduce(square, comm)
    norm = torch.tensor(math.sqrt(total), dtype=torch.float32)
    torch.nn.utils.clip_grads_with_norm_(model.parameters(), max_norm, norm)
    return norm
