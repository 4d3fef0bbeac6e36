"""One parameter's gradients in a step, and the two ways in which the ranks join theirs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._communicator import Communicator
from .._autograd.sample_pass import Product, Term
from .._frozen import FLOATS
from .binned import BYTES_PER_ELEMENT, BinnedSum, reused, sum_over_ranks

#: A term sends 4 bytes for each element while it is multiplied, and a sum sends 13 afterwards.
_MOST_KEPT = 4


class Tally(NamedTuple):
    """What a rank tells the others."""

    terms: int
    #: If all of them are kept as factors, the place of their type in FLOATS. Otherwise -1.
    kept_type: int


class ParameterSum:
    """Among several ranks, a few products wait as factors, if those take less memory than a sum.

    If no rank has more, none ever holds the whole sum.
    """

    def __init__(self, shape: torch.Size, comm: Communicator | None) -> None:
        self._shape, self._comm = shape, comm
        self._sum: BinnedSum | None = None
        self._kept: list[Product] = []
        self._total: Tensor | None = None
        self.terms = 0

    def _may_keep(self, product: Product) -> bool:
        kept = [*self._kept, product]
        size = sum(factor.nbytes for each in kept for factor in each)
        return (
            self._comm is not None
            and self._sum is None
            and len(kept) <= _MOST_KEPT
            and size <= BYTES_PER_ELEMENT * self._shape.numel()
            and product.a.dtype is kept[0].a.dtype
        )

    def _whole(self) -> BinnedSum:
        self._sum, self._total = self._sum or BinnedSum(self._shape), None
        while self._kept:
            self._sum.add_product(self._kept.pop())
        return self._sum

    def add(self, term: Term) -> None:
        self.terms += 1
        if term.dense is not None:
            self._whole().add(term.dense)
        elif term.rows:
            self._whole().add_rows(term.rows, term.product)
        elif term.product and self._may_keep(term.product):
            # The user may write to a tensor again once its sample has ended.
            self._kept.append(Product(*(each.detach().clone() for each in term.product)))
        elif term.product:
            self._whole().add_product(term.product)

    def tally(self) -> Tally:
        return Tally(self.terms, FLOATS.index(self._kept[0].a.dtype) if self._kept else -1)

    def total(self, of_ranks: Sequence[Tally]) -> Tensor:
        """On all ranks, of which at least one has a term."""
        kind, *others = {each.kept_type for each in of_ranks if each.terms}
        if self._comm is None or others or kind < 0:
            return self._whole().total(self._comm)
        zero = Product(*(torch.empty(0, size, dtype=FLOATS[kind]) for size in self._shape))
        missing = max(each.terms for each in of_ranks) - self.terms
        products, self._kept = self._kept + [zero] * missing, []
        if self._total is None:
            self._total = torch.empty(self._shape, dtype=torch.float32, device="cpu")
        self._total = reused(self._total)
        sum_over_ranks(products, self._total, self._comm)
        return self._total.detach()

    def clear(self) -> None:
        self.terms, self._kept = 0, []
        if self._sum:
            self._sum.clear()
