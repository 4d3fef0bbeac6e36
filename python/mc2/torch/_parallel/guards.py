"""Refuses the uses of a sharded model that would give garbage or destroy its weights."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ..._communicator import Communicator
from ..._errors import NotSupportedError
from .._autograd import custom_ops
from .placements import marks_of, sharding_of
from .tensors import ShardParameter


def with_same_inputs(
    comm: Communicator, forward: Callable[..., Any], /, *arguments: Any, **named: Any
) -> Any:
    """Tensors within an argument are left alone, since a cache holds the rank's own heads."""

    def checked(name: str, value: Any) -> Any:
        if not isinstance(value, Tensor) or value.is_meta or value.layout != torch.strided:
            return value
        if torch.compiler.is_compiling():
            return custom_ops.checked_copy(value, name, comm.name)
        custom_ops.require_same(value, name, comm.name)
        return value

    return forward(
        *[checked(f"argument {place}", value) for place, value in enumerate(arguments)],
        **{name: checked(name, named[name]) for name in sorted(named)},
    )


def _refuse_mixed_shards(parent: nn.Module, name: str, model: nn.Module | None) -> None:
    if not isinstance(parent, DistributedDataParallel) or model is None:
        return
    shards = [each for each in model.parameters() if isinstance(each, ShardParameter)]
    if not shards:
        return
    _, comm = sharding_of(marks_of(shards[0]))
    parts: list[Any] = [None] * parent.process_group.size()
    distributed.all_gather_object(parts, f"{comm.rank} of {comm.size}", parent.process_group)
    if len(set(parts)) > 1:
        raise NotSupportedError(
            f"DistributedDataParallel would overwrite all shards with one, since its ranks hold "
            f"the shards {', '.join(parts)}. Give it a process_group of ranks that hold the same "
            "shard. The ranks that share a model need no wrapper: give them the same batch"
        )


@functools.cache
def watch_data_parallel() -> None:
    """It adopts its module before it broadcasts the first rank's weights."""
    nn.modules.module.register_module_module_registration_hook(_refuse_mixed_shards)


@functools.cache
def patch_fully_shard(module: ModuleType) -> None:
    make = module.FSDPParam.__init__

    def make_unless_sharded(self: Any, param: Tensor, *arguments: Any, **named: Any) -> None:
        if isinstance(param, ShardParameter):
            raise NotSupportedError(
                f"fully_shard would take a shard of {list(param.shape)} for the whole parameter; "
                "use it or parallelize, but not both on one model"
            )
        make(self, param, *arguments, **named)

    module.FSDPParam.__init__ = make_unless_sharded
