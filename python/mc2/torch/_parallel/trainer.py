"""Hugging Face's Trainer on a sharded model. Neither it nor Accelerate is imported here.

Trainer takes the ranks of a job for replicas, each with its own batches. The ranks that share a
model are one replica, so each Trainer gets a state of its own in which it is the only process. It
then wraps nothing, splits no data and scales no loss. Only writing is left to one rank.
"""

import copy
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import distributed
from torch.utils import _pytree

from ..._communicator import Communicator
from ..._errors import NotSupportedError
from .holders import find_shards
from .saving import gather_state, require_one_model, state_to_save, writing


def _extend(instance: Any, mixin: type) -> None:
    instance.__class__ = type(type(instance).__name__, (mixin, type(instance)), {})


def _alone(state: Any, **changes: Any) -> Any:
    """All of Accelerate's states share one dictionary, which other models' trainers still need."""
    own = object.__new__(type(state))
    alone = {"distributed_type": type(state.distributed_type).NO, "num_processes": 1}
    own.__dict__ = vars(state) | alone | changes
    return own


class _LoneAccelerator:
    """Its collectives would go by the shared state, and so count each example on every rank."""

    mc2_comm: Communicator
    gradient_state: Any
    is_main_process = is_local_main_process = use_distributed = False

    def gather(self, tensor: Any) -> Any:
        return tensor

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        """Trainer repeats the last batch's loss, and relies on this to cut it to size."""
        if not use_gather_object and _pytree.tree_all(torch.is_tensor, input_data):
            return super().gather_for_metrics(input_data)  # type: ignore[misc]
        state = self.gradient_state
        is_short = state.end_of_dataloader and state.remainder > 0
        is_sequence = isinstance(input_data, list | tuple | torch.Tensor)
        return input_data[: state.remainder] if is_short and is_sequence else input_data

    def pad_across_processes(self, tensor: Any, *arguments: Any, **named: Any) -> Any:
        return tensor

    def reduce(self, tensor: Any, reduction: str = "sum", scale: float = 1.0) -> Any:
        return tensor

    def wait_for_everyone(self) -> None:
        self.mc2_comm.barrier()


class _LoneTrainer:
    """It is mixed into the trainer's own class."""

    mc2_comm: Communicator
    args: Any
    model: Any

    def _get_dataloader(self, *arguments: Any, **named: Any) -> Any:
        """The workers' seeds would depend on the rank, and with them a collator's masks."""
        state = self.args.distributed_state
        self.args.distributed_state = _alone(state, process_index=0)
        try:
            return super()._get_dataloader(*arguments, **named)  # type: ignore[misc]
        finally:
            self.args.distributed_state = state

    def _inner_training_loop(self, *arguments: Any, **named: Any) -> Any:
        result = super()._inner_training_loop(*arguments, **named)  # type: ignore[misc]
        require_one_model(self.model, self.mc2_comm)
        return result

    def _save_rng_state(self, output_dir: str) -> None:
        if self.args.should_save:
            super()._save_rng_state(output_dir)  # type: ignore[misc]

    def _save_checkpoint(self, *arguments: Any, **named: Any) -> None:
        super()._save_checkpoint(*arguments, **named)  # type: ignore[misc]
        self.mc2_comm.barrier()


class _ShardedTrainer(_LoneTrainer):
    optimizer: Any

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        state = self.model.state_dict() if state_dict is None else state_dict
        state = state_to_save(self.model, state, self.args.should_save)
        with writing(self.mc2_comm):
            if self.args.should_save:
                super()._save(output_dir, state)  # type: ignore[misc]

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        """The file is that of one rank, so any number of ranks can resume from it."""
        whole = gather_state(self.optimizer.state_dict(), self.args.should_save)
        vars(self.optimizer)["state_dict"] = lambda: whole
        try:
            with writing(self.mc2_comm):
                super()._save_optimizer_and_scheduler(output_dir)  # type: ignore[misc]
        finally:
            del vars(self.optimizer)["state_dict"]


def _require_one_replica(trainer: Any, comm: Communicator) -> None:
    if distributed.is_initialized() and distributed.get_world_size() > comm.size:
        raise NotSupportedError(
            f"the job has {distributed.get_world_size()} ranks, but the model is sharded over "
            f"{comm.size}, and Trainer cannot train several sharded replicas. Shard it over all "
            "ranks, or use mc2.torch.Trainer"
        )
    for option in ("fsdp", "deepspeed", "parallelism_config"):
        if getattr(trainer.args, option, None):
            raise NotSupportedError(f"the model is already sharded, so {option} must not be set")


def make_lone(trainer: Any, comm: Communicator) -> None:
    sharing, _ = find_shards(trainer.model)
    trainer.mc2_comm = trainer.accelerator.mc2_comm = comm
    shared, accelerator = trainer.args.distributed_state, trainer.accelerator
    spans_job = distributed.is_initialized() and distributed.get_world_size() == comm.size
    rank = distributed.get_rank() if spans_job else comm.rank
    local_rank = shared.local_process_index if shared.num_processes > 1 else rank
    trainer.args = copy.copy(trainer.args)
    trainer.args.distributed_state = _alone(
        shared, process_index=rank, local_process_index=local_rank
    )
    _extend(trainer, _ShardedTrainer if sharing and sharing.size > 1 else _LoneTrainer)
    _extend(accelerator, _LoneAccelerator)
    accelerator.state = _alone(accelerator.state, process_index=0)
    accelerator.is_main_process = trainer.state.is_world_process_zero = rank == 0
    accelerator.is_local_main_process = trainer.state.is_local_process_zero = local_rank == 0
    # The first rank would read an iterable dataset, and hand each rank a part of the batch.
    accelerator.dataloader_config.dispatch_batches = False
    trainer.gather_function = accelerator.gather_for_metrics


def _adopt(trainer: Any) -> None:
    comm, _ = find_shards(trainer.model)
    if comm is None or comm.size == 1 or hasattr(trainer, "mc2_knows_replicas"):
        return
    trainer.mc2_comm = trainer.accelerator.mc2_comm = comm
    if isinstance(trainer, _ShardedTrainer):
        return
    _require_one_replica(trainer, comm)
    make_lone(trainer, comm)


def _adopting(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def adopting(self: Any, *arguments: Any, **named: Any) -> Any:
        if method.__name__ != "__init__":  # The model may have been sharded since.
            _adopt(self)
            return method(self, *arguments, **named)
        method(self, *arguments, **named)
        return _adopt(self)

    return adopting


@functools.cache
def patch_trainer(module: ModuleType) -> None:
    for name in ("__init__", "train", "evaluate", "predict", "save_model"):
        setattr(module.Trainer, name, _adopting(getattr(module.Trainer, name)))
