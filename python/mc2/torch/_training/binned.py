"""A sum of tensors that does not depend on their order. The numerics page specifies it."""

import torch
from torch import Tensor

from ..._collectives import all_gather, all_reduce, reduce_scatter
from ..._communicator import Communicator
from ..._library import bundled

_ADD, _RAISE, _ROUND = map(bundled, ("binned_add", "binned_raise", "binned_round"))

#: The sums of so many digits fit in 32 bits, and their total in 64.
MOST_TERMS = 2**15 - 1


class BinnedSum:
    """Its owner counts the terms."""

    def __init__(self, elements: int) -> None:
        self._level = torch.zeros(1, elements, dtype=torch.int8, device="cpu")
        self._digits = [torch.zeros_like(self._level, dtype=torch.int32) for _ in range(3)]

    def add(self, term: Tensor) -> None:
        row = term.detach().float().contiguous().view(self._level.shape)
        _ADD(None, row, self._level, *self._digits)

    def total(self, comm: Communicator | None) -> Tensor:
        """Of all ranks' terms, as a vector of f32. Each rank rounds a share of it."""
        if comm is None:
            own: Tensor = _ROUND(None, self._level, *self._digits)
            return own[0]
        _RAISE(None, all_reduce(self._level, comm, "max"), self._level, *self._digits)
        digits = [reduce_scatter(each[0], comm)[None] for each in self._digits]
        level = self._level.tensor_split(comm.size, 1)[comm.rank]
        share: Tensor = _ROUND(None, level, *digits)
        return all_gather(share[0], comm)

    def clear(self) -> None:
        for each in (self._level, *self._digits):
            each.zero_()
