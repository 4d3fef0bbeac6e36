"""Hugging Face's experts, spread over the ranks.

All ranks have all tokens, and each is the home of a part of them. It dispatches those, the model's
own code runs the experts, and their rows come home to be added as the model would add them.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._errors import NotSupportedError
from ..._splits import as_slices, even_split
from .._autograd import custom_ops, expert_ops
from .._overrides.invariant import invariant
from .holders import ShardHolder
from .stand_in import random_tensor

#: From tokens x choices x columns, their experts and their weights, each token's row.
Sum = Callable[[Tensor, Tensor, Tensor], Tensor]


def _sum_at_once(rows: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    return (rows * weights.unsqueeze(-1)).sum(1).to(rows.dtype)


def _sum_by_expert(rows: Tensor, ids: Tensor, weights: Tensor, is_wide: bool = False) -> Tensor:
    terms = (rows * weights.unsqueeze(-1)).to(weights.dtype if is_wide else rows.dtype)
    terms = terms.take_along_dim(ids.argsort(dim=1, stable=True).unsqueeze(-1), 1)
    total = terms.new_zeros((len(terms), terms.shape[2]))
    for term in terms.unbind(1):
        total = total + term
    return total.to(rows.dtype)


def _sum_by_expert_widely(rows: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    return _sum_by_expert(rows, ids, weights, is_wide=True)


_SUMS = (_sum_at_once, _sum_by_expert, _sum_by_expert_widely)
#: By the experts' class and their implementation.
_found: dict[tuple[type, str], Sum | None] = {}


def _alone(forward: Callable[..., Tensor], rows: Tensor, ids: Tensor) -> Tensor:
    """What each row's expert gives for it. A weight of 1 changes no bit."""
    return forward(rows, ids.reshape(-1, 1), rows.new_ones((len(rows), 1)))


def _try_sums(experts: Any, kind: Any) -> Sum | None:
    """In bf16, where the orders differ most, with five experts that share one's memory."""
    twin = copy.copy(experts)
    vars(twin).update(num_experts=5, _parameters={})
    for name, parameter in experts._parameters.items():
        values = None if parameter is None else random_tensor(parameter.shape[1:], 0).mul_(0.1)
        twin._parameters[name] = (
            values if values is None else values.bfloat16()[None].expand(5, *values.shape)
        )
    width = experts.down_proj.shape[2 if experts.is_transposed else 1]
    x = random_tensor((3, width), 1).bfloat16()
    ids = torch.tensor([[3, 0, 4, 1], [4, 2, 1, 0], [1, 3, 0, 2]], device="cpu")
    rows = _alone(lambda *each: kind.forward(twin, *each), x.repeat_interleave(4, 0), ids)
    sums: list[Sum] = list(_SUMS)
    for dtype in (torch.float32, torch.bfloat16):
        weights = random_tensor((3, 4), 2).to(dtype)
        expected = kind.forward(twin, x, ids, weights)
        sums = [each for each in sums if each(rows.view(3, 4, -1), ids, weights).equal(expected)]
    return sums[0] if sums else None


def sum_of(experts: Any) -> Sum | None:
    """The sum that gives the bits of the implementation in use, if one of ours does."""
    kind = type(experts).__bases__[1] if isinstance(experts, ExpertParallel) else type(experts)
    key = (kind, experts.config._experts_implementation)
    if key not in _found:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), invariant(strict=False):
            try:
                _found[key] = _try_sums(experts, kind)
            except Exception:  # An implementation for GPUs may raise anything.
                _found[key] = None
    return _found[key]


class ExpertParallel(ShardHolder):
    """It is mixed into the experts' class, for which `num_experts` counts this rank's."""

    config: Any
    num_experts: int
    #: By the implementation, which the user may change.
    sums: dict[str, Sum]

    def extra_repr(self) -> str:
        total = next(iter(self.shards.values())).total
        return f"{self.num_experts} of {total} on rank {self.comm.rank}"

    def _sum(self) -> Sum:
        name = self.config._experts_implementation
        if name not in self.sums:
            if not (found := sum_of(self)):
                raise NotSupportedError(
                    f"the experts are sharded, but mc2 cannot add their rows as the implementation "
                    f"{name!r} does; use {' or '.join(map(repr, self.sums))}"
                )
            self.sums[name] = found
        return self.sums[name]

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        comm, count = self.comm, self.num_experts
        if comm.size == 1:
            return super().forward(hidden_states, top_k_index, top_k_weights)  # type: ignore[no-any-return]
        add = self._sum()
        homes = even_split(len(hidden_states), comm.size)
        home = as_slices(homes)[comm.rank]
        ids = top_k_index[home].long()
        x, weights = (
            (custom_ops.sum_gradient(each, comm.name) if each.requires_grad else each)[home]
            for each in (hidden_states, top_k_weights)
        )
        # A spare row keeps a rank that got no token in the backward pass. A graph has fixed sizes.
        room = 1 + top_k_index.numel()
        if not torch.compiler.is_compiling():
            ((first, _),) = next(iter(self.shards.values())).runs[comm.rank]
            room = max(1, int(((top_k_index >= first) & (top_k_index < first + count)).sum()))
        rows, by_source = expert_ops.dispatch(x, ids, count, room, comm.name)
        places = torch.arange(room, device=rows.device).unsqueeze(1)
        own_ids = (places >= by_source.sum(0).cumsum(0)[:-1]).sum(1)
        rows = _alone(super().forward, rows, own_ids)
        rows = expert_ops.combine(rows, ids.reshape(-1, 1), by_source, comm.name)
        y = add(rows.view(*ids.shape, rows.shape[1]), ids, weights)
        return custom_ops.gather_columns(y.t(), homes, comm.name).t().contiguous()  # type: ignore[no-any-return]


def forward_as_if_sharded(experts: Any) -> Callable[..., Tensor]:
    """For experts on one rank: a `forward` whose gradients add up as those of several do."""
    forward: Callable[..., Tensor] = experts.forward
    is_spread = isinstance(experts, ExpertParallel) and experts.comm.size > 1
    if is_spread or not (add := sum_of(experts)):
        return forward

    def run(hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        # A token's gradient is then the sum of its rows', in f32 and in the order of its choices.
        wide = hidden_states.to(torch.float32, copy=True)
        rows = torch.stack([wide] * top_k_index.shape[1], 1).to(hidden_states.dtype)
        ids = top_k_index.long()
        return add(_alone(forward, rows.flatten(0, 1), ids).view(rows.shape), ids, top_k_weights)

    return run
