"""Lists what `invariant()` registers: each form of our kernels, and the refusals of other ops."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._untraced import untraced
from . import (  # noqa: F401  They add kernels.
    arithmetic,
    complex_numbers,
    convolutions,
    cuda_kernels,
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
from .kernels import CUDA_KERNELS, EXACT, KERNELS, KEYS, not_covered, stock_on
from .routes import ROUTES
from .safe_ops import has_kernel
from .shortcuts import with_shortcut

#: An op, a dispatch key, and their kernel. For Autograd or BackendSelect, it takes the keys first.
Override = tuple[Any, str, Callable[..., Any]]

_COMPOSITE_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


def _functional(op: Any, key: str, ours: Callable[..., Any]) -> Callable[..., Any]:
    theirs = stock_on(op, key)

    def run(*arguments: Any, **named: Any) -> Any:
        result = ours(*arguments, **named)
        if result is NotImplemented:
            return strictness.run_or_refuse(op, theirs, arguments, named)
        return theirs(*arguments, **named) if result is EXACT else result

    return untraced(run)


def as_override(op: Any, ours: Callable[..., Any], key: str = "CPU") -> Override:
    return op, key, _functional(op, key, ours)


def _collective(op: Any) -> Callable[..., Any]:
    """It runs ahead of the device's kernel, and so can reach that by a call that releases the GIL.

    A thread of gloo waits for the GIL while it holds the lock that a new collective needs.
    """

    def run(keys: Any, *arguments: Any, **named: Any) -> Any:
        theirs = functools.partial(op.redispatch, keys.remove(torch._C.DispatchKey.BackendSelect))
        if keys.has(torch._C.DispatchKey.CPU) or keys.has(torch._C.DispatchKey.CUDA):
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


def _forms_of(
    op: Any, key: str, ours: Callable[..., Any]
) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """The op, and those of its in-place and `out=` forms that do not simply call it."""
    yield op, ours
    if op._schema.is_mutable:
        return
    packet = op.overloadpacket
    for family in (packet, getattr(torch.ops.aten, packet.__name__ + "_", None)):
        for form in (getattr(family, name) for name in family.overloads()) if family else ():
            if form == op or _inputs_of(form) != _inputs_of(op) or not has_kernel(form, key):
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


def _can_run(op: Any, key: str) -> bool:
    return any(has_kernel(op, each) for each in (key, *_COMPOSITE_KEYS))


def _list_routes(key: str) -> list[Override]:
    return [
        (op, each, _composite(op, route))
        for op, route in ROUTES.items()
        for each in (key, f"Autograd{key}")
    ]


def _list_forms(kernels: dict[Any, Callable[..., Any]], key: str) -> list[Override]:
    return [
        as_override(form, function, key)
        for op, ours in kernels.items()
        if key == "CPU" or _can_run(op, key)
        for form, function in _forms_of(op, key, ours)
    ]


def _list_unfused(covered: set[Any]) -> list[Override]:
    """Where the CPU's kernel only calls other ops, it takes the place of CUDA's fused one."""
    implicit = "CompositeImplicitAutograd"
    return [
        (op, key, stock_on(op, "CPU"))
        for op in all_ops()
        if op.namespace == "aten" and op not in covered and has_kernel(op, "CUDA")
        if safe_ops.delegates(op) and (_can_run(op, "CPU") or has_kernel(op, implicit))
        if not (safe_ops.promises_nothing(op) or safe_ops.moves_or_is_exact(op, "CUDA"))
        for key in ("CUDA", "AutogradCUDA")[: 1 + has_kernel(op, implicit)]
    ]


@functools.cache
def list_kernels(key: str) -> list[Override]:
    if key == "CPU":
        overrides = _list_forms(KERNELS, key) + _list_routes(key)
        return [(op, each, with_shortcut(op, function)) for op, each, function in overrides]
    overrides = _list_forms(KERNELS | CUDA_KERNELS, key) + _list_routes(key)
    return overrides + _list_unfused({op for op, _, _ in overrides})


@functools.cache
def list_cuda_starters() -> list[Override]:
    """C++ code starts CUDA without telling Python, so its first allocation has to."""

    def starting(allocate: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **named: Any) -> Any:
            torch.cuda.init()
            return allocate(*arguments, **named)

        return run

    ops = (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default)
    return [(op, "CUDA", starting(stock_on(op, "CUDA"))) for op in ops if has_kernel(op, "CUDA")]


def all_ops() -> Iterator[Any]:
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        base, _, overload = rest.partition(".")
        packet = getattr(getattr(torch.ops, namespace), base, None)
        if op := getattr(packet, overload or "default", None):
            yield op


@functools.lru_cache(len(KEYS))
def _list_refusals(key: str, known_ops: int) -> list[Override]:
    """`known_ops` only renews the list when a package has added some."""
    covered = {op for op, _, _ in list_kernels(key)}

    def judge(op: Any) -> Callable[..., Any]:
        if not safe_ops.moves_or_is_exact(op, key):
            return not_covered
        return lambda *arguments, **named: (
            NotImplemented if safe_ops.has_unsafe_form(op, arguments, named) else EXACT
        )

    return [
        (op, "BackendSelect", _collective(op))
        if op.namespace == "c10d"
        else as_override(op, judge(op), key)
        for op in all_ops()
        if op not in covered
        and _can_run(op, key)
        and (op.namespace != "c10d" or key == "CPU")  # One kernel serves all devices.
        and not (safe_ops.delegates(op, key) or safe_ops.promises_nothing(op))
        and (not safe_ops.moves_or_is_exact(op, key) or safe_ops.may_have_unsafe_form(op))
        and any("Tensor" in str(argument.type) for argument in op._schema.arguments)
    ]


def list_refusals(key: str) -> list[Override]:
    return _list_refusals(key, len(torch._C._dispatch_get_all_op_names()))
