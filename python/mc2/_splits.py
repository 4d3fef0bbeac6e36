"""Ways to share a dimension among ranks."""

import math

from . import _core
from ._errors import InvalidArgumentError


def even_split(total: int, ranks: int) -> list[int]:
    return [(total + ranks - 1 - rank) // ranks for rank in range(ranks)]


def as_slices(sizes: list[int]) -> list[slice]:
    return [slice(sum(sizes[:rank]), sum(sizes[: rank + 1])) for rank in range(len(sizes))]


def split(total: int, ranks: int) -> list[slice]:
    """A run of K for each rank, at most a quarter above the mean.

    Where K is long enough, the runs are nodes of the sum's tree, so that ranks send least.
    """
    if total < 0 or not 1 <= ranks <= 1 << 16:
        raise InvalidArgumentError(f"cannot split {total} terms among {ranks} ranks")
    sizes = _core.split_on_tree_nodes(total, ranks)
    is_balanced = max(sizes) <= math.ceil(1.25 * total / ranks)
    return as_slices(sizes if is_balanced else even_split(total, ranks))
