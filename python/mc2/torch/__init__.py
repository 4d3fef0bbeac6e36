"""Whole PyTorch models with the same bits for any batch, rank count and CPU."""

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
from ._training.state_dicts import full_state_dict

__all__ = [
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
