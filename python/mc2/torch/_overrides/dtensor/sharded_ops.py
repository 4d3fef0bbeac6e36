"""Ops on shards that give the bits of the whole, without gathering their large operands.

They run below autograd, and so work on the local tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import redistribute_local_tensor

from ..._autograd import custom_ops
from ..._frozen import FLOATS
from ..._order import require_default_order

aten = torch.ops.aten


def local_part(tensor: DTensor, placements: Sequence[Placement]) -> Tensor:
    """What this rank would hold of the tensor, if it had these placements."""
    spec = tensor._spec
    if tuple(placements) == spec.placements:
        return tensor._local_tensor
    wanted = DTensorSpec(spec.mesh, tuple(placements), spec.tensor_meta)
    return redistribute_local_tensor(tensor._local_tensor, spec, wanted)


def as_dtensor(own: Tensor, mesh: Any, placements: Sequence[Placement], meta: Any) -> DTensor:
    spec = DTensorSpec(mesh, tuple(placements), meta)
    return DTensor(own, spec, requires_grad=False)


def replicated_on(placements: Sequence[Placement], dims: Sequence[int]) -> list[Placement]:
    return [Replicate() if dim in dims else each for dim, each in enumerate(placements)]


def _matmul(arguments: Any, wanted: Any, result: Any, dim: int) -> DTensor | None:
    *terms, x, w = arguments
    group = result.mesh.get_group(dim).group_name
    is_cut_along_k = [spec.placements[dim] for spec in wanted[-2:]] == [Shard(1), Shard(0)]
    if not is_cut_along_k or x.dtype not in FLOATS:
        return None
    require_default_order("a matmul whose sum is cut among ranks")
    x_own, w_own = local_part(x, wanted[-2].placements), local_part(w, wanted[-1].placements)
    bias = residual = None
    for term in terms:
        own = local_part(term, replicated_on(wanted[0].placements, [dim]))
        if term.shape == w.shape[1:]:
            bias = own
        else:
            residual = own.expand(x_own.shape[0], w_own.shape[1])
    y = custom_ops.matmul_all_reduce(x_own, w_own, bias, residual, group)
    return as_dtensor(y, result.mesh, replicated_on(result.placements, [dim]), result.tensor_meta)


def _embedding(arguments: Any, wanted: Any, result: Any, dim: int) -> DTensor | None:
    table, ids = arguments[:2]
    mesh, total = result.mesh, table.shape[0]
    group = mesh.get_group(dim).group_name
    rows = -(-total // mesh.size(dim))
    has_empty_shard = rows * (mesh.size(dim) - 1) >= total
    if has_empty_shard or table.dtype not in FLOATS:
        return None
    own = local_part(table, wanted[0].placements)
    ids = local_part(ids, replicated_on(wanted[1].placements, [dim]))
    places = ids - rows * mesh.get_coordinate()[dim]
    # An index that no rank holds stays out of range, and so fails on all.
    is_elsewhere = ((places < 0) | (places >= own.shape[0])) & (ids >= 0) & (ids < total)
    found = aten.embedding(own, places.masked_fill(is_elsewhere, 0))
    # Adding -0 changes no bit.
    y = custom_ops.all_reduce(found.masked_fill(is_elsewhere.unsqueeze(-1), -0.0), group)
    return as_dtensor(y, mesh, replicated_on(result.placements, [dim]), result.tensor_meta)


#: Each takes the arguments, the specs that DTensor wants for them and for the result, and the
#: mesh's dimension that the sum runs along. It returns None if the operands must be gathered.
SUMS: dict[Any, Callable[..., DTensor | None]] = {
    aten.mm.default: _matmul,
    aten.addmm.default: _matmul,
    aten.embedding.default: _embedding,
}
