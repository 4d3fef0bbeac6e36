"""The step of a server: the new tokens of any requests in one row, on a paged cache."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from .._errors import NotSupportedError
from ..torch._autograd import custom_ops
from .padded_form import list_cache_layers
from .steps import Forward

#: Hugging Face makes no masks for an attention that it does not know.
_NAME = "mc2_paged"
#: What models pass to their attention, and ours does not compute.
_UNSUPPORTED = {
    "softcap": "caps its scores",
    "s_aux": "has sinks",
    "position_bias": "has a bias by position",
    "indices": "picks its keys",
}


class PagedSizes(NamedTuple):
    tokens: int
    #: The rows and the columns of the block table.
    requests: int
    pages: int
    #: The tokens whose logits are returned.
    wanted: int
    blocks: int
    block_size: int

    def general(self) -> "PagedSizes":
        """A trace with these serves sizes of 1 too."""
        return PagedSizes(*(max(each, 2) for each in self))


def _require_static_rope(config: Any) -> None:
    given = getattr(config, "rope_parameters", None) or {}
    for each in (given, *given.values()):
        if isinstance(each, dict) and (kind := each.get("rope_type")) in ("dynamic", "longrope"):
            raise NotSupportedError(f"its {kind} rotary embedding follows the longest request")


@contextlib.contextmanager
def _attending_with(config: Any, attend: Any) -> Iterator[None]:
    before = config._attn_implementation
    AttentionInterface.register(_NAME, attend)
    config._attn_implementation = _NAME
    try:
        yield
    finally:
        config._attn_implementation = before
        AttentionInterface.register(_NAME, None)  # type: ignore[arg-type]


class PagedForm:
    """It takes each token's id, position and request, the block table, and the tokens wanted."""

    def __init__(self, model: Any) -> None:
        self.model, config = model, model.config.get_text_config(decoder=True)
        _require_static_rope(config)
        if getattr(config, "attention_chunk_size", None):
            raise NotSupportedError("it attends in chunks")
        self._windows = [getattr(each, "sliding_window", 0) for each in list_cache_layers(model)]

    def make_inputs(self, sizes: PagedSizes) -> list[Tensor]:
        shapes = *[(sizes.tokens,)] * 3, (sizes.requests, sizes.pages), (sizes.wanted,)
        return [torch.empty(shape, dtype=torch.int64) for shape in shapes]

    def _find_window(self, module: nn.Module, options: dict[str, Any]) -> int:
        for name, feature in _UNSUPPORTED.items():
            if options.get(name) is not None:
                raise NotSupportedError(f"its attention {feature}")
        if not getattr(module, "is_causal", True) or options.get("is_causal") is False:
            raise NotSupportedError("its attention is not causal")
        # Layers that share another's keys have no cache of their own.
        own = self._windows[getattr(module, "layer_idx", None) or 0 :][:1]
        return int(own[0] if own else options.get("sliding_window") or 0)

    def run(
        self, forward: Forward, sizes: PagedSizes, inputs: list[Tensor], caches: list[Tensor]
    ) -> tuple[Tensor, ...]:
        ids, positions, requests, table, wanted = inputs
        used = 0

        def attend(module: nn.Module, *given: Any, **options: Any) -> tuple[Tensor, None]:
            nonlocal used
            if given[3] is not None:
                raise NotSupportedError("its attention has a mask of its own")
            # Each token is a sequence.
            q, k, v = (each.transpose(0, 2) for each in given[:3])
            if used == len(caches):
                shapes = ((sizes.blocks, x.shape[1], sizes.block_size, x.shape[3]) for x in (k, v))
                caches.extend(map(k.new_empty, shapes))
            places = *caches[used : used + 2], table, requests, positions[:, None]
            used += 2
            window = self._find_window(module, options)
            y = custom_ops.paged_attention(q, k, v, *places, options.get("scaling"), window)
            return y.permute(2, 0, 1, 3), None

        options = {"position_ids": positions[None], "use_cache": False}
        picks_rows = "logits_to_keep" in inspect.signature(self.model.forward).parameters
        with _attending_with(self.model.config, attend):
            output = forward(
                ids[None], **options, **{"logits_to_keep": wanted} if picks_rows else {}
            )
        if not used:
            raise NotSupportedError("it does not use Hugging Face's attention interface")
        return ((output.logits[0] if picks_rows else output.logits[0, wanted]).float(),)
