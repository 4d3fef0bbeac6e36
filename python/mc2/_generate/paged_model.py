"""A language model as a server needs it. Make and call it under `invariant()`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._communicator import Communicator
from .._errors import NotSupportedError
from ..torch._frozen import freeze
from ..torch._parallel.loading import read_weights
from .compiled_step import Programs, compile_on_all_ranks
from .paged_form import PagedForm, PagedSizes

#: The blocks and their size, until the server has chosen its own.
_TRIAL_CACHE = 4, 4


def _compile(form: PagedForm, comm: Communicator) -> Programs:
    programs = Programs(form, comm, PagedSizes(5, 2, 2, 2, *_TRIAL_CACHE))
    # A server meets all sizes, and would stall to compile each.
    if not programs.serves(PagedSizes(101, 7, 9, 13, 50, 64)):
        raise NotSupportedError("a trace of it holds only for one size of a step")
    return programs


class PagedModel:
    def __init__(self, model: Any, comm: Communicator, *, eager: bool = False) -> None:
        """The model loses its weights, unless it runs eagerly."""
        self.caches: list[Tensor] = []
        self._blocks = _TRIAL_CACHE
        #: Why it runs eagerly, though that was not asked for.
        self.eager_reason: str | None = None
        try:
            self._run = self._make_step(PagedForm(model), comm, eager)
            self._require_independent_requests()
        except NotSupportedError as error:
            raise NotSupportedError(f"a {type(model).__name__} cannot be served: {error}") from None

    def _make_step(self, form: PagedForm, comm: Communicator, eager: bool) -> Callable[..., Any]:
        if not eager:
            made = compile_on_all_ranks(lambda: _compile(form, comm), comm)
            if isinstance(made, Programs):
                self.caches = made.make_caches(*self._blocks)
                return made.run
            self.eager_reason = made
        read_weights(form.model)
        return functools.partial(form.run, freeze(form.model))

    def _require_independent_requests(self) -> None:
        """A model may count places in the row, or mix neighbours outside of its attention."""

        def logits(*inputs: Any) -> Tensor:
            ids, positions, requests = map(torch.tensor, inputs)
            table = torch.tensor([[2, 0], [1, 3]])
            return self(ids, positions, requests, table, torch.tensor([len(ids) - 1]))

        alone = logits([1, 2, 3, 4, 5], [0, 1, 2, 3, 4], [0] * 5)
        logits([1], [0], [1])  # A single token may need a trace of its own.
        logits([6, 2, 3], [0, 1, 2], [0, 1, 1])
        in_chunks = logits([7, 4, 5], [1, 3, 4], [0, 1, 1])
        if not torch.equal(alone.view(torch.int32), in_chunks.view(torch.int32)):
            raise NotSupportedError("a token's logits depend on the other tokens of its step")

    @property
    def bytes_per_token(self) -> int:
        """In this rank's caches."""
        return sum(each[0, :, 0].nbytes for each in self.caches)

    def allocate(self, blocks: int, block_size: int) -> None:
        """Replaces the caches by empty ones."""
        self._blocks = blocks, block_size
        self.caches = [
            each.new_empty((blocks, each.shape[1], block_size, each.shape[3]))
            for each in self.caches
        ]

    def __call__(
        self, ids: Tensor, positions: Tensor, requests: Tensor, table: Tensor, wanted: Tensor
    ) -> Tensor:
        """Returns the logits, in f32, of the tokens at the places `wanted`."""
        sizes = PagedSizes(len(ids), *table.shape, len(wanted), *self._blocks)  # type: ignore[call-arg]
        logits: Tensor = self._run(sizes, [ids, positions, requests, table, wanted], self.caches)[0]
        return logits
