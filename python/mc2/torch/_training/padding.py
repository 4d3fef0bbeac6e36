"""Takes the padding off a sample, since the order of a sum over tokens follows their number."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..._errors import NotSupportedError

_PER_TOKEN = (
    "attention_mask",
    "input_ids",
    "inputs_embeds",
    "labels",
    "position_ids",
    "shift_labels",
    "token_type_ids",
)


def without_padding(sample: Mapping[str, Any]) -> dict[str, Any]:
    """`sample` is a batch of one."""
    mask = sample.get("attention_mask")
    if not isinstance(mask, Tensor) or mask.ndim != 2 or len(mask) != 1 or not mask.any():
        return dict(sample)
    kept = mask[0].nonzero()[:, 0].tolist()
    tokens = slice(kept[0], kept[-1] + 1)
    if (tokens.start, tokens.stop) == (0, mask.shape[1]):
        return dict(sample)
    result = dict(sample)
    for name, value in sample.items():
        if not isinstance(value, Tensor):
            continue
        has_tokens = value.shape[:2] == mask.shape
        if has_tokens and name in _PER_TOKEN:
            result[name] = value[:, tokens]
        elif has_tokens or (tokens.start and name != "labels"):
            raise NotSupportedError(
                f"a sample is padded, and its {name} may refer to the padding's places; leave "
                "the dataset unpadded"
            )
    return result
