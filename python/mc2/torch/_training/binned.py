"""A sum of tensors that does not depend on their order. The numerics page specifies it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..._collectives import all_reduce, reduce_scatter
from ..._communicator import Communicator
from ..._library import bundled
from ..._splits import even_split
from .._autograd.sample_pass import Product, SomeRows

_ADD, _RAISE, _ROUND, _MATMUL, _MATMUL_REDUCE_SCATTER = (
    bundled(f"binned_{name}")
    for name in ("add", "raise", "round", "matmul", "matmul_reduce_scatter")
)

#: The sums of so many digits fit in 32 bits, and their total in 64.
MOST_TERMS = 2**15 - 1
BYTES_PER_ELEMENT = 13
#: At this level a sum is zero, whatever its digits hold.
_EMPTY = -3


def _rounded(state: Sequence[Tensor]) -> Tensor:
    bits: Tensor = _ROUND(None, *state)
    return bits.view(torch.float32)


def _gather_rows(share: Tensor, whole: Tensor, comm: Communicator) -> Tensor:
    counts = [rows * whole.shape[1:].numel() for rows in even_split(len(whole), comm.size)]
    comm._handle.all_gather_into(share, whole, counts)
    return whole


def reused(memory: Tensor) -> Tensor:
    """New memory takes long to fault in, but whoever still has a view of the old keeps that."""
    storage = memory.untyped_storage()  # This object is the second user.
    is_free = torch._C._storage_Use_Count(storage._cdata) <= 2
    return memory if is_free else torch.empty_like(memory)


def sum_over_ranks(products: Sequence[Product], total: Tensor, comm: Communicator) -> None:
    """All ranks pass as many, of one type. Each goes straight to the ranks that own its rows."""
    state: Sequence[Tensor] = ()
    for product in products:
        state = _MATMUL_REDUCE_SCATTER(comm._handle, *product, *state)
    _gather_rows(_rounded(state), total, comm)


class BinnedSum:
    """Its owner counts the terms."""

    def __init__(self, shape: Sequence[int]) -> None:
        self._shape = torch.Size(shape)
        rows = tuple(shape) if len(shape) == 2 else (1, self._shape.numel())
        self._level = torch.full(rows, _EMPTY, dtype=torch.int8, device="cpu")
        self._digits = [torch.empty_like(self._level, dtype=torch.int32) for _ in range(3)]
        self._is_lent = False

    def _state(self) -> list[Tensor]:
        if self._is_lent:  # The last total lies in the highest digits.
            self._digits[0], self._is_lent = reused(self._digits[0]), False
        return [self._level, *self._digits]

    def add(self, term: Tensor) -> None:
        _ADD(None, term.detach().float().reshape(self._level.shape), *self._state())

    def add_product(self, product: Product) -> None:
        _MATMUL(None, *product, *self._state())

    def add_rows(self, some: SomeRows, product: Product | None = None) -> None:
        """With a product, the two are one term."""
        state, (ids, rows) = self._state(), some
        own = [each.index_select(0, ids) for each in state]
        if product:
            self.add_product(product)
            rows = rows + Product(product.a.index_select(1, ids), product.b).dense(rows)
        _ADD(None, rows.float(), *own)
        for whole, part in zip(state, own, strict=True):
            whole.index_copy_(0, ids, part)

    def total(self, comm: Communicator | None) -> Tensor:
        """Of all ranks' terms, in f32. Each rank rounds a share of it. The sum is then empty."""
        state = [each.view(1, -1) for each in self._state()]
        if comm is None:
            total = _rounded(state)
        else:
            _RAISE(None, all_reduce(self._level, comm, "max").view(1, -1), *state)
            digits = [reduce_scatter(each[0], comm)[None] for each in state[1:]]
            share = _rounded([state[0].tensor_split(comm.size, 1)[comm.rank], *digits])
            total = _gather_rows(share, state[1][0].view(torch.float32), comm)
        self._is_lent = True
        self.clear()
        return total.view(self._shape)

    def clear(self) -> None:
        self._level.fill_(_EMPTY)
