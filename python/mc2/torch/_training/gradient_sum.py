"""The gradient of a global batch, with the same bits however its samples are dealt out."""

import collections
import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from ..._collectives import all_gather
from ..._communicator import Communicator, failing_together
from ..._errors import InvalidArgumentError, NotSupportedError
from .._autograd import sample_pass
from .._autograd.sample_pass import Term
from .._frozen import FLOATS
from .binned import MOST_TERMS
from .exact_mode import exact_step, exact_training
from .keyed_random import keyed_random
from .module_forwards import exact_forwards
from .parameter_sum import ParameterSum, Tally
from .refusals import keeping_buffers, require_own_parameters, require_trainable
from .replicas import copy_first_replica, find_replicas


class GradientSum:
    """Adds up the gradients of samples, on any ranks and in any order, to the same bits.

    All ranks of `comm` make one together. Those that share a sharded model are one replica, and
    run the same samples. This rank's is number `replica` of `replicas`, and all start from the
    weights of the first.
    """

    def __init__(self, model: nn.Module, comm: Communicator | None = None, *, seed: int = 0):
        require_trainable(model)
        self._model, self._seed = model, int(seed)
        self._comm = find_replicas(model, comm)
        self.replica, self.replicas = (self._comm.rank, self._comm.size) if self._comm else (0, 1)
        self._sums: dict[Tensor, ParameterSum] = {}
        self._samples: list[tuple[int, int]] = []
        self._is_in_sample = False
        if self._comm:
            copy_first_replica(model, self._comm)

    @contextlib.contextmanager
    def sample(self, step: int, index: int) -> Iterator[None]:
        """For the forward and backward pass of the sample at `index` in the batch of `step`.

        Its random numbers follow from the seed, the step and the index. If it raises, the
        step's earlier samples are forgotten too, since some of its gradients may have been added.
        """
        if self._is_in_sample:
            raise InvalidArgumentError(f"sample {index} begins within another one")
        parameters, key = self._trained(), (int(step), int(index))
        self._is_in_sample = True
        try:
            with (
                exact_forwards(self._model),
                self._collecting(parameters),
                keyed_random(self._seed, *key),
                keeping_buffers(self._model),
                exact_training(),
            ):
                yield
            self._samples.append(key)
        except BaseException:
            self._clear()
            raise
        finally:
            self._is_in_sample = False

    def finish(self) -> None:
        """On all ranks: sets each parameter's `grad` to the sum over all of their samples."""
        try:
            with failing_together(self._comm) if self._comm else contextlib.nullcontext():
                if self._is_in_sample:
                    raise InvalidArgumentError("the sum cannot be finished within a sample")
                parameters = self._trained()
            self._require_one_batch()
            sums = [self._sum_of(each) for each in parameters]
            table = torch.tensor([[each.tally() for each in sums]], dtype=torch.int64)
            table = all_gather(table, self._comm) if self._comm else table
            tallies = [[Tally(*each) for each in row] for row in table.transpose(0, 1).tolist()]
            counts = [sum(each.terms for each in of_ranks) for of_ranks in tallies]
            self._require_room(max(counts, default=0))
            for parameter, own, of_ranks in zip(parameters, sums, tallies, strict=True):
                if any(each.terms for each in of_ranks):
                    total = own.total(of_ranks)
                    is_plain = parameter.is_contiguous() and parameter.dtype is total.dtype
                    parameter.grad = total if is_plain else torch.empty_like(parameter).copy_(total)
        finally:
            self._clear()

    def step(self, optimizer: torch.optim.Optimizer, max_norm: float | None = None) -> None:
        """On all ranks: finishes the sum, clips it, updates the weights and clears each `grad`."""
        self.finish()
        require_own_parameters(self._model, optimizer)
        with exact_step(optimizer):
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

    def _sum_of(self, parameter: Tensor) -> ParameterSum:
        if parameter not in self._sums:
            self._sums[parameter] = ParameterSum(parameter.shape, self._comm)
        return self._sums[parameter]

    @contextlib.contextmanager
    def _collecting(self, parameters: list[Tensor]) -> Iterator[None]:
        """Autograd reaches a parameter's node after all of its uses, also with no gradient."""
        with torch.enable_grad():
            nodes = [torch.autograd.graph.get_gradient_edge(each).node for each in parameters]
        with sample_pass.opened(parameters) as terms, contextlib.ExitStack() as hooks:
            for parameter, node in zip(parameters, nodes, strict=True):
                hook = functools.partial(self._take, terms, parameter)
                hooks.enter_context(node.register_prehook(hook))
            yield

    def _take(
        self, terms: dict[Tensor, Term], parameter: Tensor, gradients: tuple[Tensor | None]
    ) -> tuple[None]:
        term, terms[parameter] = terms[parameter], Term()
        if (gradient := gradients[0]) is not None:
            if gradient.layout is not torch.strided:
                named = self._model.named_parameters()
                name = next(name for name, each in named if each is parameter)
                raise NotSupportedError(
                    f"{name} has a sparse gradient; make its layer sparse=False"
                )
            term.join(gradient, parameter)
        if term.dense is not None or term.product or term.rows:
            self._require_room(self._sum_of(parameter).terms + 1)
            self._sum_of(parameter).add(term)
        return (None,)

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
        self._samples.clear()
