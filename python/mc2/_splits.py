"""Ways to share a dimension among ranks."""

import math

from . import _core
from ._errors import InvalidArgumentError
from ._orders import TENSOR_CORE_BLOCK, Order, require_order


def even_split(total: int, ranks: int) -> list[int]:
    return [(total + ranks - 1 - rank) // ranks for rank in range(ranks)]


def as_slices(sizes: list[int]) -> list[slice]:
    return [slice(sum(sizes[:rank]), sum(sizes[: rank + 1])) for rank in range(len(sizes))]


def _even_blocks(total: int, ranks: int, block: int) -> list[int]:
    runs = as_slices(even_split(-(-total // block), ranks))
    return [min(run.stop * block, total) - min(run.start * block, total) for run in runs]


def split(total: int, ranks: int, *, order: Order = None) -> list[slice]:
    """A run of K for each rank, at most a quarter above the mean.

    Where K is long enough, the runs are nodes of the sum's tree, so that ranks send least. For
    the order "tensor_cores" they end at multiples of 64, and so may be less even.
    """
    require_order(order)
    if total < 0 or not 1 <= ranks <= 1 << 16:
        raise InvalidArgumentError(f"cannot split {total} terms among {ranks} ranks")
    sizes = _core.split_on_tree_nodes(total, ranks, order is not None)
    is_balanced = max(sizes) <= math.ceil(1.25 * total / ranks)
    if not is_balanced:
        sizes = _even_blocks(total, ranks, TENSOR_CORE_BLOCK if order else 1)
    return as_slices(sizes)
