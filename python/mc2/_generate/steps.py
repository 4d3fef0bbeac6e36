"""One step of a language model: from new tokens to the next token's logits, and a draw."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from ..torch._check import CACHE_NAMES
from ..torch._sampler import draw_from_tensors


class Sizes(NamedTuple):
    batch: int
    #: The new tokens of each request, and those in the cache.
    tokens: int
    past: int
    #: The tokens that the cache has room for.
    capacity: int

    def general(self) -> "Sizes":
        """A trace with these serves sizes of 0 and 1 too, as one of `torch.export` does."""
        batch, tokens, past = (max(each, 2) for each in self[:3])
        return Sizes(batch, tokens, past, max(self.capacity, past + tokens + 1))


Forward = Callable[..., Any]


class Form(Protocol):
    """What a step that can be compiled takes and does. Its sizes are a tuple such as `Sizes`."""

    model: Any

    def make_inputs(self, sizes: Any) -> list[Tensor]:
        """Empty ones, for a trace."""

    def run(
        self, forward: Forward, sizes: Any, inputs: list[Tensor], caches: list[Tensor]
    ) -> tuple[Tensor, ...]:
        """Adds the caches that are missing. Their second and last dimensions are fixed."""


class Step(Protocol):
    @property
    def has_cache(self) -> bool:
        """If not, each call gets the whole text again."""

    def begin(self, batch: int, capacity: int) -> None:
        """Empties the cache."""

    def __call__(self, ids: Tensor, mask: Tensor, positions: Tensor, /, *sampling: Tensor) -> Any:
        """`sampling` is the seeds, and the options that `draw_from_tensors` takes."""


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def forward_options(model: Any, mask: Tensor, positions: Tensor) -> dict[str, Any]:
    options = {"attention_mask": mask, "position_ids": positions, "use_cache": True}
    keeps_one = "logits_to_keep" in inspect.signature(model.forward).parameters
    return options | {"logits_to_keep": 1} if keeps_one else options


class EagerStep:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: dict[str, Any] = {}

    @property
    def has_cache(self) -> bool:
        return bool(self._cache)

    def begin(self, batch: int, capacity: int) -> None:
        self._cache = {}

    def __call__(self, ids: Tensor, mask: Tensor, positions: Tensor, *sampling: Tensor) -> Any:
        output = self._model(ids, **forward_options(self._model, mask, positions), **self._cache)
        if name := next((name for name in CACHE_NAMES if name in output), None):
            self._cache = {name: output[name]}
        logits = output.logits[:, -1].float()
        seeds, *options = sampling
        return logits, draw_from_tensors(logits, seeds, positions[:, -1] + 1, *options)
