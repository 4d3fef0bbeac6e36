"""ATen's element-wise ops as terms, with the roundings that they have under `invariant()`."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from .._overrides.pointwise import GELUS, UNARY
from .graphs import value_of
from .sizes import size_of
from .terms import Load, Term, apply, constant, convert, load
from .views import View

aten = torch.ops.aten
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

#: By op, a function of the result's type and the op's arguments.
_RULES: dict[Any, Callable[..., Term]] = {}


class _Declined(Exception):
    """PyTorch has a way of its own with these arguments, or an error."""


def _rule(*ops: Any) -> Callable[[Callable[..., Term]], Callable[..., Term]]:
    def add(function: Callable[..., Term]) -> Callable[..., Term]:
        _RULES.update(dict.fromkeys(ops, function))
        return function

    return add


def _require(condition: object) -> None:
    if not condition:
        raise _Declined


def scalar(number: Any, dtype: torch.dtype) -> View:
    wide = torch.tensor(
        number, dtype=torch.float64 if type(number) is float else None, device="cpu"
    )
    return View.scalar(dtype, int(wide.to(dtype).view(_BITS[dtype.itemsize])))


def _operand(argument: Any, dtype: torch.dtype) -> Term:
    """A tensor, a size or a number, converted to `dtype`."""
    value = value_of(argument) if isinstance(argument, Node) else argument
    is_whole = not dtype.is_floating_point and dtype is not torch.bool
    if isinstance(value, torch.Tensor):
        _require(not (is_whole and value.is_floating_point()))
        return convert(Load(value.dtype, source=argument), dtype)
    if isinstance(value, torch.SymInt):
        return convert(load(View.scalar(torch.int64, size_of(value))), dtype)
    _require(type(value) in (bool, int) or (type(value) is float and not is_whole))
    if type(value) is int:
        limit = torch.iinfo(dtype).max if is_whole else 2**53
        _require(-limit - 1 <= value <= limit)
    return load(scalar(value, dtype))


def _wide(argument: Any, dtype: torch.dtype) -> Term:
    term = _operand(argument, dtype)
    return convert(term, torch.float32) if dtype.is_floating_point else term


def _has_dimensions(argument: Any) -> bool:
    return isinstance(argument, Node) and bool(getattr(value_of(argument), "ndim", 0))


def _arithmetic(name: str, *ops: Any, is_reversed: bool = False) -> None:
    @_rule(*ops)
    def rule(dtype: torch.dtype, left: Any, right: Any, alpha: Any = 1) -> Term:
        _require(type(alpha) in (int, float) and alpha == 1 and dtype is not torch.bool)
        is_float = dtype.is_floating_point
        # PyTorch rounds a number to the tensor's type for sums, but not for products.
        stays_wide = is_float and name in ("mul", "div") and not _has_dimensions(right)
        terms = [_wide(left, dtype), _wide(right, torch.float32 if stays_wide else dtype)]
        op = f"arith.{name}{'f' if is_float else 'i'}"
        return convert(apply(op, *terms[:: -1 if is_reversed else 1]), dtype)


for _name in ("add", "sub", "mul", "div"):
    _arithmetic(_name, getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)
_arithmetic("sub", aten.rsub.Scalar, is_reversed=True)


def _unary(op: Any, of_f32: Callable[[Term], Term]) -> None:
    @_rule(op)
    def rule(dtype: torch.dtype, x: Node) -> Term:
        _require(dtype.is_floating_point)
        return convert(of_f32(_wide(x, dtype)), dtype)


def _routine(name: str) -> Callable[[Term], Term]:
    return lambda x: apply(f"math.{name}" if name in ("sqrt", "rsqrt") else f"mc2.math {name}", x)


def _relu(x: Term) -> Term:
    """As in PyTorch, -0 stays."""
    zero = constant(x.dtype, 0)
    return apply("arith.select", apply("arith.cmpf olt,", x, zero, dtype=torch.bool), zero, x)


for _op, _name in UNARY.items():
    _unary(_op, _routine(_name))
_unary(aten.neg.default, lambda x: apply("arith.negf", x))
_unary(aten.abs.default, lambda x: apply("math.absf", x))
_unary(aten.reciprocal.default, lambda x: apply("arith.divf", constant(x.dtype, 1), x))
_unary(aten.relu.default, _relu)


@_rule(aten.gelu.default)
def _gelu(dtype: torch.dtype, x: Node, approximate: str = "none") -> Term:
    _require(approximate in GELUS)
    return convert(_routine(GELUS[approximate])(_wide(x, dtype)), dtype)


def _comparison(name: str) -> None:
    @_rule(getattr(aten, name).Tensor, getattr(aten, name).Scalar)
    def rule(dtype: torch.dtype, *sides: Any) -> Term:
        values = [value_of(each) if isinstance(each, Node) else each for each in sides]
        typed: list[Any] = [0 if isinstance(each, torch.SymInt) else each for each in values]
        common = torch.result_type(*typed)
        is_equality = name in ("eq", "ne")
        _require(common is not torch.float64 and (common is not torch.bool or is_equality))
        if common.is_floating_point:
            op = f"arith.cmpf {'u' if name == 'ne' else 'o'}{name},"
        else:
            op = f"arith.cmpi {'' if is_equality else 's'}{name},"
        return apply(op, *(_wide(each, common) for each in sides), dtype=dtype)


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _comparison(_name)


def _bitwise(op: str, *ops: Any) -> None:
    @_rule(*ops)
    def rule(dtype: torch.dtype, left: Any, right: Any) -> Term:
        return apply(op, _operand(left, dtype), _operand(right, dtype))


for _name in ("and", "or", "xor"):
    _packet, _logical = getattr(aten, f"bitwise_{_name}"), getattr(aten, f"logical_{_name}")
    _bitwise(f"arith.{_name}i", _packet.Tensor, _packet.Scalar, _logical.default)
_bitwise("arith.shrsi", aten.bitwise_right_shift.Tensor_Scalar, aten.__rshift__.Scalar)


@_rule(aten.floor_divide.default)
def _floor_divide(dtype: torch.dtype, left: Any, right: Any) -> Term:
    _require(not dtype.is_floating_point and type(right) is int and right > 0)
    return apply("arith.floordivsi", _operand(left, dtype), _operand(right, dtype))


@_rule(aten.bitwise_not.default, aten.logical_not.default)
def _not(dtype: torch.dtype, x: Node) -> Term:
    return apply("arith.xori", _operand(x, dtype), constant(dtype, -1))


@_rule(aten.where.self)
def _where(dtype: torch.dtype, condition: Node, chosen: Any, other: Any) -> Term:
    operands = _operand(condition, torch.bool), _operand(chosen, dtype), _operand(other, dtype)
    return apply("arith.select", *operands)


@_rule(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def _masked_fill(dtype: torch.dtype, x: Node, mask: Node, value: Any) -> Term:
    return _where(dtype, mask, value, x)


def _copy(place: int, *ops: Any) -> None:
    """The traced result has the shape, the type and the layout that the other arguments ask for."""
    _rule(*ops)(lambda dtype, /, *arguments, **named: _operand(arguments[place], dtype))


_copy(0, aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_copy(0, aten.clone.default, aten.lift_fresh_copy.default, aten.scalar_tensor.default)
_copy(1, aten.copy.default, aten.copy_.default, aten.full.default, aten.full_like.default)
_copy(1, aten.fill.Scalar)
_copy(2, aten.new_full.default)
for _number, _name in enumerate(("zeros", "ones")):
    _rule(*(getattr(aten, each).default for each in (_name, f"new_{_name}", f"{_name}_like")))(
        lambda dtype, /, *arguments, number=_number, **named: _operand(number, dtype)
    )


def term_of(node: Node) -> Term | None:
    """Its loads are of the node's operands. None if it is no element-wise op that we compile."""
    if node.target not in _RULES:
        return None
    try:
        return _RULES[node.target](value_of(node).dtype, *node.args, **node.kwargs)
    except _Declined:
        return None
