"""Lists what `invariant()` registers: each form of our kernels, and the refusals of other ops."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..._errors import NotSupportedError
from .._untraced import untraced
from . import (  # noqa: F401  They add kernels.
    arithmetic,
    complex_numbers,
    convolutions,
    doubles,
    fourier,
    linear_algebra,
    losses,
    matmuls,
    pointwise,
    recurrent,
    reductions,
    resampling,
    safe_ops,
    strictness,
)
from .kernels import EXACT, KERNELS, stock
from .routes import ROUTES
from .safe_ops import has_kernel
from .shortcuts import with_shortcut

#: An op, a dispatch key, and the kernel for them. One for BackendSelect takes the keys first.
Override = tuple[Any, str, Callable[..., Any]]

_COMPOSITE_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def _functional(op: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    theirs = stock(op)

    def run(*arguments: Any, **named: Any) -> Any:
        result = ours(*arguments, **named)
        if result is NotImplemented:
            return strictness.run_or_refuse(op, theirs, arguments, named)
        return theirs(*arguments, **named) if result is EXACT else result

    return untraced(run)


def as_override(op: Any, ours: Callable[..., Any]) -> Override:
    return op, "CPU", _functional(op, ours)


def _collective(op: Any) -> Callable[..., Any]:
    """It runs ahead of the CPU's kernel, and so can reach that by a call that releases the GIL.

    A thread of gloo waits for the GIL while it holds the lock that a new collective needs.
    """

    def run(keys: Any, *arguments: Any, **named: Any) -> Any:
        theirs = functools.partial(op.redispatch, keys.remove(torch._C.DispatchKey.BackendSelect))
        if keys.has(torch._C.DispatchKey.CPU):
            return strictness.run_or_refuse(op, theirs, arguments, named)
        return theirs(*arguments, **named)

    return untraced(run)


def _in_place(ours: Callable[..., Any]) -> Callable[..., Any]:
    def run(x: Tensor, *others: Any, **named: Any) -> Any:
        result = ours(x, *others, **named)
        if not isinstance(result, Tensor):
            return result
        is_valid = result.shape == x.shape and torch.can_cast(result.dtype, x.dtype)
        return x.copy_(result) if is_valid else EXACT  # PyTorch has the error.

    return run


def _into(op: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    takes_type = any(argument.name == "dtype" for argument in op._schema.arguments)

    def run(*arguments: Any, out: Tensor, **named: Any) -> Any:
        if takes_type:
            named["dtype"] = named.get("dtype") or out.dtype
        result = ours(*arguments, **named)
        if not isinstance(result, Tensor):
            return result
        if not torch.can_cast(result.dtype, out.dtype):
            return EXACT  # Likewise.
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)

    return run


def _inputs_of(op: Any) -> list[str]:
    return [str(argument.type) for argument in op._schema.arguments if not argument.is_out]


def _forms_of(op: Any, ours: Callable[..., Any]) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """The op, and those of its in-place and `out=` forms that do not simply call it."""
    yield op, ours
    if op._schema.is_mutable:
        return
    packet = op.overloadpacket
    for family in (packet, getattr(torch.ops.aten, packet.__name__ + "_", None)):
        for form in (getattr(family, name) for name in family.overloads()) if family else ():
            if form == op or _inputs_of(form) != _inputs_of(op) or not has_kernel(form, "CPU"):
                continue
            if family is not packet:
                yield form, _in_place(ours)
            elif [each.name for each in form._schema.arguments if each.is_out] == ["out"]:
                yield form, _into(op, ours)


def _composite(op: Any, route: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any, **named: Any) -> Any:
        result = route(*arguments, **named)
        return op.decompose(*arguments, **named) if result is NotImplemented else result

    return untraced(run)


def _refuse_cuda(op: Any, *arguments: Any, **named: Any) -> None:
    raise NotSupportedError(
        f"{op} got CUDA tensors, but invariant() covers only the CPU; call mc2's own ops on "
        "them, or run this outside invariant()"
    )


def _list_cuda_refusals() -> list[Override]:
    """Every model has one of these, so none runs on a card as if it were invariant."""
    aten = torch.ops.aten
    plain = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution)
    return [
        (op, key, functools.partial(_refuse_cuda, op))
        for op in (*ROUTES, *(each.default for each in plain))
        for key in ("CUDA", "AutogradCUDA")[: 1 + (op in ROUTES)]
    ]


@functools.cache
def list_kernels() -> list[Override]:
    overrides = [
        (form, "CPU", with_shortcut(form, _functional(form, function)))
        for op, ours in KERNELS.items()
        for form, function in _forms_of(op, ours)
    ]
    overrides += _list_cuda_refusals()
    return overrides + [
        (op, key, with_shortcut(op, _composite(op, route)))
        for op, route in ROUTES.items()
        for key in ("CPU", "AutogradCPU")
    ]


def all_ops() -> Iterator[Any]:
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        base, _, overload = rest.partition(".")
        packet = getattr(getattr(torch.ops, namespace), base, None)
        if op := getattr(packet, overload or "default", None):
            yield op


@functools.lru_cache(1)
def _list_refusals(known_ops: int) -> list[Override]:
    """`known_ops` only renews the list when a package has added some."""
    covered = {op for op, _, _ in list_kernels()}

    def judge(op: Any) -> Callable[..., Any]:
        if not safe_ops.moves_or_is_exact(op):
            return lambda *arguments, **named: NotImplemented
        return lambda *arguments, **named: (
            NotImplemented if safe_ops.has_unsafe_form(op, arguments, named) else EXACT
        )

    return [
        (op, "BackendSelect", _collective(op))
        if op.namespace == "c10d"
        else as_override(op, judge(op))
        for op in all_ops()
        if op not in covered
        and any(has_kernel(op, key) for key in ("CPU", *_COMPOSITE_KEYS))
        and not (safe_ops.delegates(op) or safe_ops.promises_nothing(op))
        and (not safe_ops.moves_or_is_exact(op) or safe_ops.may_have_unsafe_form(op))
        and any("Tensor" in str(argument.type) for argument in op._schema.arguments)
    ]


def list_refusals() -> list[Override]:
    return _list_refusals(len(torch._C._dispatch_get_all_op_names()))
