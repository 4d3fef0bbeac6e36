"""Whole PyTorch models with the same bits for any batch, rank count and CPU."""

from typing import TYPE_CHECKING

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("mc2.torch needs PyTorch: pip install 'mc2[torch]'")
    raise

from ._check import InvarianceReport, check_invariance
from ._distributed.group import register as _register_backend
from ._frozen import freeze, unfreeze
from ._models import patches as _patches  # noqa: F401  They join invariant().
from ._overrides.invariant import invariant
from ._parallel.loading import from_pretrained
from ._parallel.parallelize import parallelize, plan_of
from ._quantization import quantize
from ._sampler import Sampler
from ._training.clipping import clip_grad_norm_
from ._training.gradient_sum import GradientSum
from ._training.state_dicts import full_state_dict

if TYPE_CHECKING:
    from ._training.trainer import Trainer as Trainer

__all__ = [
    "GradientSum",
    "InvarianceReport",
    "Sampler",
    "check_invariance",
    "clip_grad_norm_",
    "freeze",
    "from_pretrained",
    "full_state_dict",
    "invariant",
    "parallelize",
    "plan_of",
    "quantize",
    "unfreeze",
]

_register_backend()


def __getattr__(name: str) -> type:
    """Only Trainer needs transformers, which takes seconds to import."""
    if name != "Trainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._training.trainer import Trainer

    return Trainer
