"""Finds out whether a model's bits depend on the batch or on the threads, and where."""

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from .._errors import InvalidArgumentError, InvalidTypeError

_MOST_ROWS_ALONE = 4
_LARGE_BATCH = 17
_TEXT_INPUTS = {"input_ids", "attention_mask", "position_ids", "token_type_ids", "labels"}

#: A module's name, and how often it had been called before.
Call = tuple[str, int]


@dataclass(frozen=True)
class InvarianceReport:
    """True if no bit of the model's output changed."""

    #: The first module whose output changed; "" is the model itself.
    module: str | None = None
    #: What made it change.
    condition: str | None = None
    message: str = "invariant: no bit changed under any of the conditions"

    @property
    def invariant(self) -> bool:
        return self.module is None

    def __bool__(self) -> bool:
        return self.invariant

    def __str__(self) -> str:
        return self.message


@dataclass
class _Run:
    batch: int
    #: In the order in which the modules returned, so the model itself comes last.
    outputs: dict[Call, list[Tensor]]


#: A condition, a run without it and one with it, and which of their rows are the same request.
Trial = tuple[str, _Run, _Run, list[tuple[int, int]]]


def _tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def _record(model: nn.Module, inputs: Any, batch: int) -> _Run:
    run = _Run(batch, {})
    calls: collections.Counter[str] = collections.Counter()

    def keep(name: str, module: nn.Module, arguments: object, output: Any) -> None:
        run.outputs[name, calls[name]] = [each.clone() for each in _tensors_in(output)]
        calls[name] += 1

    with contextlib.ExitStack() as cleanup, torch.no_grad():
        for name, module in model.named_modules():
            cleanup.enter_context(module.register_forward_hook(functools.partial(keep, name)))
            if module.training:
                for statistics in module.buffers(recurse=False):
                    cleanup.callback(statistics.data.copy_, statistics.clone())
        if isinstance(inputs, dict):
            model(**inputs)
        else:
            model(*inputs)
    return run


def _matching_parts(
    left: Tensor, right: Tensor, batches: tuple[int, int], rows: tuple[int, int]
) -> tuple[Tensor, Tensor] | None:
    """One request's part of each, along the one dimension that grows with the batch."""
    if left.ndim != right.ndim or left.dtype != right.dtype:
        return None
    dims = [dim for dim in range(left.ndim) if left.shape[dim] != right.shape[dim]]
    if batches[0] == batches[1]:
        # Any other dimension is longer by its padding.
        start = right[tuple(map(slice, left.shape))]
        return (left, start) if start.shape == left.shape else None
    if len(dims) != 1:
        return None
    size, rest = divmod(left.shape[dims[0]], batches[0])
    if rest or size * batches[1] != right.shape[dims[0]]:
        return None
    return left.narrow(dims[0], rows[0] * size, size), right.narrow(dims[0], rows[1] * size, size)


def _have_same_bits(left: Tensor, right: Tensor) -> bool:
    return torch.equal(*(each.flatten().contiguous().view(torch.uint8) for each in (left, right)))


def _first_change(given: _Run, other: _Run, rows: tuple[int, int]) -> tuple[str, float] | None:
    def parts(call: Call) -> list[tuple[Tensor, Tensor]]:
        pairs = zip(given.outputs[call], other.outputs.get(call, ()), strict=False)
        found = (_matching_parts(*pair, (given.batch, other.batch), rows) for pair in pairs)
        return [pair for pair in found if pair]

    results = parts(next(reversed(given.outputs)))
    if not results:
        raise InvalidArgumentError("the model returns no tensor that has a part for each request")
    # Inner layouts can only be guessed, so they explain a change but do not decide on one.
    if all(_have_same_bits(*pair) for pair in results):
        return None
    return next(
        (call[0], float((left.double() - right.double()).abs().max()))
        for call in given.outputs
        for left, right in parts(call)
        if not _have_same_bits(left, right)
    )


def _behind_others(rows: Tensor, copies: int) -> Tensor:
    """Batch mates that are valid inputs, but have other values."""
    mates = rows.roll(1, -1) * 2 if rows.is_floating_point() else rows.roll(1, -1)
    return torch.cat([*[mates] * copies, rows])


def _with_padding(model: nn.Module, inputs: Any) -> Iterator[Trial]:
    """For a language model: the first request's tokens, without padding and with some."""
    named = inputs if isinstance(inputs, dict) else {"input_ids": inputs[0]}
    ids = named.get("input_ids")
    forward = getattr(model, "_orig_mod", model).forward
    if (
        not {"input_ids", "attention_mask"} <= inspect.signature(forward).parameters.keys()
        or not isinstance(ids, Tensor)
        or len(_tensors_in(inputs)) > len(named.keys() & _TEXT_INPUTS)
    ):
        return
    mask = named.get("attention_mask")
    tokens = ids[:1, mask[0] != 0] if mask is not None and mask.shape == ids.shape else ids[:1]
    # Shorter, since the model may have no further positions.
    length = max(1, tokens.shape[1] * 2 // 3)
    runs = [
        _record(model, {"input_ids": each, "attention_mask": (each * 0 + 1).cumsum(1) <= length}, 1)
        for each in (tokens[:, :length], tokens)
    ]
    yield "with padding on the right", runs[0], runs[1], [(0, 0)]


def _vary(model: nn.Module, inputs: Any, batch: int) -> Iterator[Trial]:

    def run_with(size: int, change: Callable[[Tensor], Tensor]) -> _Run:
        changed = _pytree.tree_map_only(
            Tensor, lambda each: change(each) if each.shape[:1] == (batch,) else each, inputs
        )
        return _record(model, changed, size)

    given = run_with(batch, torch.clone)
    yield "in a second run", given, run_with(batch, torch.clone), [(0, 0)]
    for row in range(batch - 1, -1, -max(1, batch // _MOST_ROWS_ALONE)) if batch > 1 else ():
        alone = run_with(1, functools.partial(torch.narrow_copy, dim=0, start=row, length=1))
        yield f"with request {row} of {batch} alone", given, alone, [(row, 0)]
    copies = max(1, (_LARGE_BATCH - 1) // batch)
    large = run_with(batch * (copies + 1), functools.partial(_behind_others, copies=copies))
    places = [(row, copies * batch + row) for row in range(batch)]
    yield f"in a batch of {large.batch}", given, large, places
    yield from _with_padding(model, inputs)

    threads = torch.get_num_threads()
    others = 1 if threads > 1 else 2
    torch.set_num_threads(others)
    try:
        run = run_with(batch, torch.clone)
    finally:
        torch.set_num_threads(threads)
    yield f"with {others} in place of {threads} threads", given, run, [(0, 0)]


def check_invariance(model: nn.Module, inputs: Any) -> InvarianceReport:
    """Runs the model again, on single requests, in a larger batch, padded, and on other threads.

    It runs as it is: call this inside `invariant()` to see whether that is enough. `inputs` is
    a tensor, a tuple of arguments or a mapping of named ones, with the batch first.
    """
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model is a {type(model).__name__}, but must be an nn.Module")
    if isinstance(inputs, Mapping):
        inputs = dict(inputs)
    elif not isinstance(inputs, tuple | list):
        inputs = (inputs,)
    batch = next((len(each) for each in _tensors_in(inputs) if each.ndim), 0)
    if not batch:
        raise InvalidArgumentError("the inputs hold no tensor with a batch of at least one request")
    for condition, given, run, pairs in _vary(model, inputs, batch):
        for rows in pairs:
            if change := _first_change(given, run, rows):
                name, distance = change
                kind = type(model.get_submodule(name)).__name__
                message = (
                    f"not invariant: {condition}, the first output to change is that of "
                    f"{repr(name) if name else 'the model itself'} ({kind}), by {distance:.3g}"
                )
                return InvarianceReport(name, condition, message)
    return InvarianceReport()
