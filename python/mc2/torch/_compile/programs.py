"""Turns the description of a program into a function."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _core
from ..._errors import InvalidArgumentError
from ..._jit import compile_library
from ..._library import BUNDLED
from .._frozen import packed_or_live, readable
from .._process_groups import resolve

_log = logging.getLogger("mc2.compile")
#: The steps that python/native/Program.cpp runs itself, since they only move data.
_MOVES = ("all_gather", "scatter")
#: The proof would need to know the batch. These are the model's own ops, whatever rows mean.
OPTIONS = ("--no-verify-invariance",)

#: Finds the library and the name of the op with a given text.
Compile = Callable[[str], tuple[int, str]]


@functools.cache
def compile_kernel(text: str) -> tuple[int, str]:
    _log.debug("compiling\n%s", text)
    return compile_library(b"fused.mlir", text, OPTIONS), "fused"


def _locate(op: str, compile: Compile) -> tuple[int, str]:
    if op in _MOVES:
        return 0, op
    return (BUNDLED, op) if op.isidentifier() else compile(op)


def _weights(given: Any, is_transposed: bool = False) -> Any:
    return given if type(given) is _core.Packed else packed_or_live(given, is_transposed)


_PREPARATIONS: dict[str, Callable[[Any], Any]] = {
    "weights": _weights,
    "transposed": functools.partial(_weights, is_transposed=True),
    "comm": lambda name: resolve(name)._handle,
}


def link(
    description: dict[str, Any], compile: Compile = compile_kernel
) -> Callable[..., tuple[Tensor, ...]]:
    """The function takes the sizes, and then the inputs.

    A description is plain data: the arguments of `_core.Program`, of which the steps number their
    `ops`, and a role for each input. That is "read" or "written" for a tensor, "weights" for a
    K x N matrix or "transposed" for an N x K one, either of which may be packed, or "comm" for the
    name of a communicator.
    """
    roles, symbols = description["roles"], description["symbols"]

    def lay_out(place: int, given: Tensor, strides: tuple[int, ...]) -> Tensor:
        if roles[place] == "written":
            raise InvalidArgumentError(
                f"the program writes to a tensor with the strides {given.stride()}, "
                f"but was traced for {strides}"
            )
        shape = [size if stride else 1 for size, stride in zip(given.shape, strides, strict=True)]
        copy = torch.empty_strided(shape, strides, dtype=given.dtype, device="cpu")
        return copy.copy_(given[tuple(map(slice, shape))])

    ops = [_locate(op, compile) for op in description["ops"]]
    steps = [(*ops[op], comm, operands) for op, comm, operands in description["steps"]]
    inputs, outputs, slots = (description[name] for name in ("inputs", "outputs", "slots"))
    run = _core.Program(symbols, description["formulas"], inputs, outputs, slots, steps, lay_out)
    preparations = [
        (place, _PREPARATIONS.get(role, readable))
        for place, (role, view) in enumerate(zip(roles, inputs, strict=True), symbols)
        if role in _PREPARATIONS or (role == "read" and len(view[3]) == 2)
    ]

    def program(*given: Any) -> tuple[Tensor, ...]:
        arguments = list(given)
        for place, prepare in preparations:
            arguments[place] = prepare(given[place])
        return run(*arguments)

    return program
