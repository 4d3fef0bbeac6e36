"""Lets `torch.distributed.checkpoint` keep every shard, and refuses a save that would lose one.

It takes a plain tensor for a replica, and saves one rank's. So a shard carries the fields of its
`CheckpointableTensor` protocol. A copy loses them, and old releases of PyTorch ignore them, which
is why each save is checked as well.
"""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import SavePlan, WriteItem, WriteItemType
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook

from ..._errors import NotSupportedError
from .._autograd.custom_ops import checksum
from .placements import placement_of


def _place_optimizer_state(optimizer: Optimizer, *others: object) -> None:
    """State of a shard's shape, such as Adam's moments, is split as the shard is."""
    for parameter, state in () if torch.compiler.is_compiling() else optimizer.state.items():
        if isinstance(parameter, Tensor) and (placement := placement_of(parameter)):
            for value in state.values():
                if isinstance(value, Tensor) and value.shape == parameter.shape:
                    vars(value).update(placement)


@dataclasses.dataclass(frozen=True)
class _Replica(WriteItem):
    """Takes a checksum to the coordinator, which sees the plans of all ranks."""

    checksum: int = 0


def _with_checksum(planner: DefaultSavePlanner, item: WriteItem) -> WriteItem:
    if item.type is not WriteItemType.TENSOR:
        return item
    tensor = planner.state_dict[item.index.fqn]
    # Counters, losses and the states of generators may differ, and are never shards.
    if not (tensor.is_cpu and tensor.is_floating_point() and tensor.dim()):
        return item
    return _Replica(**vars(item), checksum=checksum(tensor))


def _require_equal_replicas(plans: list[SavePlan]) -> None:
    checksums: dict[str, int] = {}
    for item in (item for plan in plans for item in plan.items if isinstance(item, _Replica)):
        if checksums.setdefault(item.index.fqn, item.checksum) != item.checksum:
            raise NotSupportedError(
                f"{item.index.fqn} differs between ranks, but the checkpoint would keep only one "
                "rank's. A shard is known as one from PyTorch 2.14, and only as state_dict() "
                "returns it, not cloned, cast or staged by a storage_writer. Save that, or "
                "mc2.torch.full_state_dict(model), or give each rank's tensor a key of its own"
            )


def _require_whole(state: dict[str, Any]) -> None:
    """PyTorch checks that the shards cover a tensor only if several ranks save."""
    for name, value in state.items():
        whole = placement_of(value).get("global_shape") if isinstance(value, Tensor) else None
        if whole and whole != value.shape:
            raise NotSupportedError(
                f"{name} is a shard of {list(value.shape)} out of {list(whole)}, but this rank is "
                "saving alone; save on all ranks, with a process group of torch.distributed that "
                "spans them"
            )


@functools.cache
def watch_checkpoints() -> None:
    """A save has no hooks, so its planner is wrapped. PyTorch raises the error on all ranks."""
    register_optimizer_step_post_hook(_place_optimizer_state)
    plan_locally = DefaultSavePlanner.create_local_plan
    plan_globally = DefaultSavePlanner.create_global_plan

    def create_local_plan(self: DefaultSavePlanner) -> SavePlan:
        plan = plan_locally(self)
        return dataclasses.replace(plan, items=[_with_checksum(self, item) for item in plan.items])

    def create_global_plan(
        self: DefaultSavePlanner, all_plans: list[SavePlan]
    ) -> tuple[list[SavePlan], Metadata]:
        _require_equal_replicas(all_plans)
        if len(all_plans) == 1:
            _require_whole(self.state_dict)
        return plan_globally(self, all_plans)

    DefaultSavePlanner.create_local_plan = create_local_plan  # type: ignore[method-assign]
    DefaultSavePlanner.create_global_plan = create_global_plan  # type: ignore[method-assign]
