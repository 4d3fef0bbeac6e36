"""The step of mc2-generate: a padded batch, whose requests all get as many new tokens."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from .._errors import NotSupportedError
from ..torch._check import CACHE_NAMES
from ..torch._sampler import draw_from_tensors
from .steps import Forward, Sizes, forward_options

_PLAIN_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


def list_cache_layers(model: Any) -> list[Any]:
    """Raises if one holds more than keys and values."""
    layers = cache_utils.DynamicCache(config=model.config).layers
    if kinds := {type(each).__name__ for each in layers if type(each) not in _PLAIN_LAYERS}:
        raise NotSupportedError(f"its cache has a {min(kinds)}")
    return layers


class _Layer(cache_utils.DynamicLayer):
    """It holds all of the past, also if the model has a window, which the mask then applies."""

    def __init__(self, sizes: Sizes, buffers: list[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sizes, self._buffers = sizes, buffers
        self.is_initialized = True

    def get_seq_length(self) -> int:
        return self._sizes.past if self.keys is None else self.keys.shape[2]

    def _append(self, new: Tensor) -> Tensor:
        batch, heads, tokens, size = new.shape
        buffer = new.new_empty((batch, heads, self._sizes.capacity, size))
        self._buffers.append(buffer)
        # Slices would each ask whether they fit.
        buffer.as_strided(new.shape, buffer.stride(), self._sizes.past * size).copy_(new)
        return buffer.as_strided((batch, heads, self._sizes.past + tokens, size), buffer.stride())

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.keys is not None or key_states.ndim != 4 or value_states.ndim != 4:
            raise NotSupportedError("it uses its cache in a way of its own")
        self.keys, self.values = self._append(key_states), self._append(value_states)
        return self.keys, self.values


class PaddedForm:
    """It returns the last token's logits and the token that is drawn from them."""

    def __init__(self, model: Any) -> None:
        self.model, self._layers = model, len(list_cache_layers(model))

    def make_inputs(self, sizes: Sizes) -> list[Tensor]:
        batch, tokens, past, _ = sizes
        inputs = [torch.empty(batch, n, dtype=torch.int64) for n in (tokens, past + tokens, tokens)]
        types = torch.int64, torch.float32, torch.int64, torch.float32, torch.float32
        return inputs + [torch.empty(batch, dtype=each) for each in types]

    def run(
        self, forward: Forward, sizes: Sizes, inputs: list[Tensor], caches: list[Tensor]
    ) -> tuple[Tensor, ...]:
        ids, mask, positions, seeds, *sampling = inputs
        parameters = inspect.signature(self.model.forward).parameters
        name = next((name for name in CACHE_NAMES if name in parameters), "past_key_values")
        cache = cache_utils.Cache([_Layer(sizes, caches) for _ in range(self._layers)])
        options = forward_options(self.model, mask, positions) | {name: cache}
        logits = forward(ids, **options).logits[:, -1].float()
        return logits, draw_from_tensors(logits, seeds, positions[:, -1] + 1, *sampling)
