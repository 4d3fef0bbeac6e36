"""The forward and backward pass of one sample, in reproducible training.

A linear layer or an embedding does not form its weight's gradient there. It leaves the factors,
so that an op can add their product to the batch's sum without storing it. That changes no bit.
"""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._matmuls import MATMUL
from .._frozen import FLOATS, PLAIN_TYPES
from .custom_ops import is_transformed


class Product(NamedTuple):
    """Stands for `a.T @ b`. The rows of both are tokens."""

    a: Tensor
    b: Tensor

    def dense(self, like: Tensor) -> Tensor:
        product: Tensor = MATMUL(None, self.a.t(), self.b)
        return product.to(like.dtype)


class SomeRows(NamedTuple):
    """Stands for a matrix that is zero in all other rows. No id repeats."""

    ids: Tensor
    rows: Tensor

    def dense(self, like: Tensor) -> Tensor:
        return self.rows.new_zeros(like.shape).index_copy_(0, self.ids, self.rows)


@dataclass
class Term:
    """A parameter's gradient: the sum of these. Tied weights have a product and some rows."""

    dense: Tensor | None = None
    product: Product | None = None
    rows: SomeRows | None = None

    def join(self, part: Tensor | Product | SomeRows, like: Tensor) -> None:
        """The parts add up in the order of their arrival, as they do in autograd."""
        held = [each for each in (self.dense, self.product, self.rows) if each is not None]
        if isinstance(part, Product) and self.dense is None and self.product is None:
            self.product = part
        elif isinstance(part, SomeRows) and self.dense is None and self.rows is None:
            self.rows = part
        else:
            first, *others = (
                each if isinstance(each, Tensor) else each.dense(like) for each in (*held, part)
            )
            self.dense, self.product, self.rows = sum(others, first), None, None


class _Pass(threading.local):
    #: By the parameters that are trained. None outside a sample.
    terms: dict[Tensor, Term] | None = None


_pass = _Pass()


@contextlib.contextmanager
def opened(parameters: Iterable[Tensor]) -> Iterator[dict[Tensor, Term]]:
    outer = _pass.terms
    _pass.terms = terms = {each: Term() for each in parameters}
    try:
        yield terms
    finally:
        _pass.terms = outer


def is_open() -> bool:
    return not torch.compiler.is_compiling() and _pass.terms is not None


def differentiates(*operands: Any) -> bool:
    """Whether these need a gradient in a sample, and are tensors that our kernels take."""
    if not is_open() or not torch.is_grad_enabled() or is_transformed():
        return False
    tensors = [each for each in operands if each is not None]
    return any(each.requires_grad for each in tensors) and all(
        type(each) in PLAIN_TYPES
        and each.dtype in FLOATS
        and each.is_cpu
        and each.layout is torch.strided
        for each in tensors
    )


def trained(weight: Tensor) -> Tensor | None:
    """The weight, if it is a parameter whose gradient no hook of the user's wants to see."""
    is_ours = _pass.terms is not None and weight in _pass.terms
    return weight if is_ours and not weight._backward_hooks else None


def leave(parameter: Tensor | None, part: Product | SomeRows) -> bool:
    """False if the gradient must go through autograd after all, as for `autograd.grad`."""
    is_plain = torch.autograd._is_checkpoint_valid() and not torch.is_grad_enabled()
    if not is_plain or _pass.terms is None or parameter is None or parameter not in _pass.terms:
        return False
    _pass.terms[parameter].join(part, parameter)
    return True
