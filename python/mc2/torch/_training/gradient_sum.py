"""The gradient of a global batch, with the same bits however its samples are dealt out."""

import collections
import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ..._collectives import all_gather, all_reduce, broadcast
from ..._communicator import Communicator, failing_together
from ..._errors import InvalidArgumentError, NotSupportedError
from .._frozen import FLOATS
from .binned import MOST_TERMS, BinnedSum
from .exact_mode import exact_training
from .keyed_random import keyed_random
from .refusals import keeping_buffers, require_own_parameters, require_trainable


class GradientSum:
    """Adds up the gradients of samples, on any ranks and in any order, to the same bits.

    All ranks of `comm` make one together, and start from the weights of rank 0.
    """

    def __init__(self, model: nn.Module, comm: Communicator | None = None, *, seed: int = 0):
        self._model, self._seed = model, int(seed)
        self._comm = comm if comm is not None and comm.size > 1 else None
        self._sums: dict[Tensor, BinnedSum] = {}
        self._terms: collections.Counter[Tensor] = collections.Counter()
        self._samples: list[tuple[int, int]] = []
        self._is_in_sample = False
        require_trainable(model)
        if self._comm:
            for each in (*model.parameters(), *model.buffers()):
                # As bytes, any type can be sent.
                own = each.detach().contiguous().view(-1).view(torch.uint8)
                first = broadcast(own, self._comm).view(each.dtype).view(each.shape)
                each.detach().copy_(first)

    @contextlib.contextmanager
    def sample(self, step: int, index: int) -> Iterator[None]:
        """For the forward and backward pass of the sample at `index` in the batch of `step`.

        Its random numbers follow from the seed, the step and the index. If it raises, the
        step's earlier samples are forgotten too, since some of its gradients may have been added.
        """
        if self._is_in_sample:
            raise InvalidArgumentError(f"sample {index} begins within another one")
        parameters = self._trained()
        hooks = [each.register_post_accumulate_grad_hook(self._take) for each in parameters]
        self._is_in_sample = True
        try:
            key = int(step), int(index)
            with keyed_random(self._seed, *key), keeping_buffers(self._model), exact_training():
                yield
            self._samples.append(key)
        except BaseException:
            self._clear()
            raise
        finally:
            self._is_in_sample = False
            for hook in hooks:
                hook.remove()

    def finish(self) -> None:
        """On all ranks: sets each parameter's `grad` to the sum over all of their samples."""
        try:
            with failing_together(self._comm) if self._comm else contextlib.nullcontext():
                if self._is_in_sample:
                    raise InvalidArgumentError("the sum cannot be finished within a sample")
                parameters = self._trained()
            self._require_one_batch()
            terms = torch.tensor([self._terms[each] for each in parameters], dtype=torch.int64)
            counts = (all_reduce(terms, self._comm) if self._comm else terms).tolist()
            self._require_room(max(counts, default=0))
            for parameter, count in zip(parameters, counts, strict=True):
                if count:
                    total = self._sum_of(parameter).total(self._comm).view(parameter.shape)
                    is_plain = parameter.is_contiguous() and parameter.dtype is total.dtype
                    parameter.grad = total if is_plain else torch.empty_like(parameter).copy_(total)
        finally:
            self._clear()

    def step(self, optimizer: torch.optim.Optimizer, max_norm: float | None = None) -> None:
        """On all ranks: finishes the sum, clips it, updates the weights and clears each `grad`."""
        self.finish()
        require_own_parameters(self._model, optimizer)
        with exact_training():
            if max_norm is not None:
                nn.utils.clip_grad_norm_(self._model.parameters(), max_norm)
            optimizer.step()
        self._model.zero_grad()

    def _trained(self) -> list[Tensor]:
        """Any gradient that they have by now has come from outside a sample."""
        named = {name: each for name, each in self._model.named_parameters() if each.requires_grad}
        for name, parameter in named.items():
            if parameter.dtype not in FLOATS or not parameter.is_cpu:
                raise NotSupportedError(
                    f"{name} is {parameter.dtype} on {parameter.device}, but must be f32, bf16 or "
                    "f16 on the CPU"
                )
            if parameter.grad is not None and parameter.grad.any():
                raise InvalidArgumentError(
                    f"{name} has a gradient from outside a sample. Call backward only within "
                    "`with ....sample(step, index):`, and zero_grad after each step"
                )
            parameter.grad = None
        return list(named.values())

    def _sum_of(self, parameter: Tensor) -> BinnedSum:
        if parameter not in self._sums:
            self._sums[parameter] = BinnedSum(parameter.numel())
        return self._sums[parameter]

    def _take(self, parameter: Tensor) -> None:
        gradient, parameter.grad = parameter.grad, None
        if gradient is None:
            return
        if gradient.layout is not torch.strided:
            name = next(name for name, each in self._model.named_parameters() if each is parameter)
            raise NotSupportedError(f"{name} has a sparse gradient; make its layer sparse=False")
        self._terms[parameter] += 1
        self._require_room(self._terms[parameter])
        self._sum_of(parameter).add(gradient)

    @staticmethod
    def _require_room(terms: int) -> None:
        if terms > MOST_TERMS:
            raise InvalidArgumentError(
                f"a parameter got {terms} gradients in one step, but at most {MOST_TERMS} fit"
            )

    def _require_one_batch(self) -> None:
        keys = torch.tensor(self._samples, dtype=torch.int64).view(-1, 2)
        keys = all_gather(keys, self._comm) if self._comm else keys
        steps, indices = keys[:, 0].unique().tolist(), collections.Counter(keys[:, 1].tolist())
        if len(steps) > 1:
            raise InvalidArgumentError(f"the samples of one sum belong to the steps {steps}")
        for index, count in indices.most_common(1):
            if count > 1:
                raise InvalidArgumentError(
                    f"{count} samples have the index {index}, which must count through the "
                    "batch of all ranks"
                )

    def _clear(self) -> None:
        for total in self._sums.values():
            total.clear()
        self._terms.clear()
        self._samples.clear()
