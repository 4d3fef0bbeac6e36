"""Hugging Face's Trainer, with one result for any split of the global batch.

To Trainer's own loop, each rank is the only process, and each sample is a micro-batch. So the
order of the data, the scale of the loss and the checkpoints follow from the global batch alone.
A rank skips the samples that belong to others.
"""

import copy
from collections.abc import Iterator
from typing import Any, cast

import torch
import transformers
from torch import Tensor, distributed, nn

from ..._communicator import Communicator
from ..._errors import InvalidArgumentError, NotSupportedError
from .._overrides.invariant import invariant
from .._parallel.holders import find_shards
from .._parallel.trainer import make_lone
from .._process_groups import resolve
from .binned import MOST_TERMS, BinnedSum
from .exact_mode import exact_step
from .gradient_sum import GradientSum
from .padding import without_padding
from .refusals import require_own_parameters, require_trainable

_REFUSED = (
    "auto_find_batch_size",
    "dataloader_drop_last",
    "deepspeed",
    "fsdp",
    "parallelism_config",
    "torch_compile",
)


def _count_replicas(model: nn.Module | None, comm: Communicator | None) -> int:
    sharing = None if model is None else find_shards(model)[0]
    return comm.size // (sharing.size if sharing else 1) if comm else 1


def _with_single_samples(args: Any, replicas: int) -> Any:
    for option in _REFUSED:
        if getattr(args, option, None):
            raise NotSupportedError(f"mc2's Trainer does not take {option}")
    batch = args.per_device_train_batch_size * args.gradient_accumulation_steps * replicas
    if batch > MOST_TERMS:
        raise InvalidArgumentError(f"the global batch is {batch}, but must be at most {MOST_TERMS}")
    args = copy.copy(args)
    args.per_device_train_batch_size, args.gradient_accumulation_steps = 1, batch
    return args


class Trainer(transformers.Trainer):
    """Takes the arguments of `transformers.Trainer`.

    The ranks are those of `comm`, or else those of `torch.distributed`, if it has been started.
    Those that share a sharded model are one replica.
    """

    mc2_knows_replicas = True

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *arguments: Any,
        comm: Communicator | None = None,
        **named: Any,
    ) -> None:
        if model is not None:
            require_trainable(model)
        args = args or transformers.TrainingArguments("tmp_trainer", use_cpu=True)
        if comm is None and distributed.is_initialized():
            comm = resolve(distributed.group.WORLD)
        if comm is None and model is not None:
            comm = find_shards(model)[0]
        self._comm = comm if comm is not None and comm.size > 1 else None
        self._replicas = _count_replicas(model, comm)
        args = _with_single_samples(args, max(self._replicas, 1))
        super().__init__(model, args, *arguments, **named)
        if getattr(getattr(self.model, "config", None), "is_encoder_decoder", False):
            raise NotSupportedError(
                "mc2's Trainer does not take a model with an encoder and a decoder"
            )
        if self._comm:
            make_lone(self, self._comm)

    def _inner_training_loop(self, *arguments: Any, **named: Any) -> Any:
        model: Any = self.model
        with invariant():
            self._gradients = GradientSum(model, self._comm, seed=self.args.seed)
            if self._gradients.replicas != self._replicas:
                raise InvalidArgumentError(
                    f"the ranks hold {self._gradients.replicas} replicas, but the global batch is "
                    f"for {self._replicas}. Shard the model before you make the trainer, and give "
                    "that a comm with all ranks of the job"
                )
            try:
                return super()._inner_training_loop(*arguments, **named)
            finally:
                del self._gradients

    def _run_epoch(self, *arguments: Any, **named: Any) -> Any:
        optimizer: Any = self.optimizer
        vars(optimizer)["step"] = exact_step(optimizer)(optimizer.step)
        try:
            return super()._run_epoch(*arguments, **named)  # type: ignore[no-untyped-call]
        finally:
            del vars(optimizer)["step"]

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *arguments: Any) -> Any:
        self._index, self._loss = 0, BinnedSum(())
        return super().get_batch_samples(map(without_padding, epoch_iterator), *arguments)

    def training_step(self, model: nn.Module, inputs: Any, *arguments: Any) -> Tensor:
        """The last sample of a step gives the loss of all."""
        if self._index % self._gradients.replicas == self._gradients.replica:
            model.train()  # A change of mode resets the `forward` of some modules.
            with self._gradients.sample(self.state.global_step, self._index):
                self._loss.add(super().training_step(model, inputs, *arguments))
        self._index += 1
        if not self.accelerator.sync_gradients:
            return torch.zeros(())
        self._gradients.finish()
        require_own_parameters(cast(nn.Module, self.model), cast(Any, self.optimizer))
        return self._loss.total(self._gradients._comm)
