"""Completes `torch.distributed.checkpoint` for shards, and refuses a save that would lose one.

It knows a shard by its placement, takes any other tensor for a replica, and saves one rank's. A
view has no placement, and old releases of PyTorch ignore them, which is why each save is checked.
"""

import dataclasses
import functools
from types import ModuleType
from typing import Any

from torch import Tensor

from ..._errors import NotSupportedError
from .._autograd.custom_ops import checksum
from .placements import placement_of
from .saving import gather_state


def _checksums_of_replicas(planner: Any, plan: Any) -> dict[str, int]:
    tensors = {
        item.index.fqn: planner.state_dict[item.index.fqn]
        for item in plan.items
        if item.type.name == "TENSOR"
    }
    # Counters, losses and the states of generators may differ, and are never shards.
    return {
        name: checksum(tensor)
        for name, tensor in tensors.items()
        if not tensor.is_meta and tensor.is_floating_point() and tensor.dim()
    }


def _require_equal_replicas(plans: list[Any]) -> None:
    checksums: dict[str, int] = {}
    for item in (item for plan in plans for item in plan.items):
        found = vars(item).pop("mc2_checksum", None)
        if found is not None and checksums.setdefault(item.index.fqn, found) != found:
            raise NotSupportedError(
                f"{item.index.fqn} differs between ranks, but the checkpoint would keep only one "
                "rank's. A shard is known as one from PyTorch 2.14, and only as state_dict() "
                "returns it, or copied or cast, but not reshaped. Save that, or "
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
def patch_planner(module: ModuleType) -> None:
    """A save has no hooks, so its planner is wrapped. PyTorch raises the error on all ranks."""
    planner = module.DefaultSavePlanner
    plan_locally, plan_globally = planner.create_local_plan, planner.create_global_plan

    def create_local_plan(self: Any) -> Any:
        """An item takes its checksum to the coordinator, which sees the plans of all ranks."""
        plan = plan_locally(self)
        checksums = _checksums_of_replicas(self, plan)
        items = [dataclasses.replace(item) for item in plan.items]
        for item in items:
            vars(item)["mc2_checksum"] = checksums.get(item.index.fqn)
        return dataclasses.replace(plan, items=items)

    def create_global_plan(self: Any, all_plans: list[Any]) -> Any:
        _require_equal_replicas(all_plans)
        if len(all_plans) == 1:
            _require_whole(self.state_dict)
        return plan_globally(self, all_plans)

    planner.create_local_plan, planner.create_global_plan = create_local_plan, create_global_plan


@functools.cache
def patch_state_dicts(module: ModuleType) -> None:
    """The option `full_state_dict` would gather only DTensors."""
    gather_dtensors = module._gather_state_dict

    def gather(state: dict[str, Any], **named: Any) -> Any:
        return gather_dtensors(gather_state(state), **named)

    vars(module)["_gather_state_dict"] = gather
