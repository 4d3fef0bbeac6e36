"""Decides whether an op that we do not cover raises, or runs on PyTorch's own kernel."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from ..._errors import NotInvariantError

#: Their code makes, loads, updates, prints and compares tensors, and picks tokens. A model that
#: they call is judged like any other.
_BESIDE_THE_MODEL = (
    "accelerate.",
    "peft.",
    "torch._tensor_str.",
    "torch.amp.grad_scaler.",
    "torch.distributed.checkpoint.",
    "torch.nn.init.",
    "torch.nn.utils.clip_grad.",
    "torch.optim.",
    "torch.testing.",
    "transformers.core_model_loading.",
    "transformers.generation.",
    "transformers.modeling_utils.",
    "transformers.optimization.",
    "transformers.trainer.",
)
_LOSSES = "transformers.loss."
_RUNNING = ("forward", "_call_impl")
_MAKING = ("__init__", "_init_weights", "reset_parameters")


class Choice:
    """What one open `invariant` says on strictness. None leaves it to the others."""

    def __init__(self, is_strict: bool | None) -> None:
        self.is_strict = is_strict

    def acquire(self) -> None:
        self.thread = threading.get_ident()
        _choices.append(self)

    def release(self) -> None:
        _choices.remove(self)


_choices: list[Choice] = []


def _is_strict() -> bool:
    """A thread follows its own innermost choice. With none, it is strict if any other is."""
    choices = _choices.copy()
    innermost = {each.thread: each.is_strict for each in choices if each.is_strict is not None}
    if not innermost:
        return bool(choices)
    return innermost.get(threading.get_ident(), any(innermost.values()))


_flags = threading.local()


@contextlib.contextmanager
def _flagged(name: str) -> Iterator[None]:
    before = getattr(_flags, name, False)
    setattr(_flags, name, True)
    try:
        yield
    finally:
        setattr(_flags, name, before)


def is_unjudged() -> bool:
    return getattr(_flags, "is_unjudged", False)


def unjudged() -> contextlib.AbstractContextManager[None]:
    """For a kernel of PyTorch's whose values are thrown away. It affects only this thread."""
    return _flagged("is_unjudged")


def is_training() -> bool:
    return getattr(_flags, "is_training", False)


def training() -> contextlib.AbstractContextManager[None]:
    """This thread's losses, backward passes and optimisers are judged as a model is."""
    return _flagged("is_training")


def _is_called_by_a_model() -> bool | None:
    """False for work beside a model, and None for a program's own code outside both."""
    frame: FrameType | None = sys._getframe()
    while frame:
        module, function = f"{frame.f_globals.get('__name__')}.", frame.f_code.co_name
        if module.startswith(_LOSSES):
            return False
        if function in _RUNNING and isinstance(frame.f_locals.get("self"), nn.Module):
            return True
        if module.startswith(_BESIDE_THE_MODEL):
            return False
        if function in _MAKING and isinstance(frame.f_locals.get("self"), nn.Module):
            return False
        frame = frame.f_back
    return None


def _first_float(values: Iterable[Any]) -> Tensor | None:
    for value in values:
        if isinstance(value, Tensor):
            if value.dtype.is_floating_point or value.dtype.is_complex:
                return value
        elif isinstance(value, list | tuple) and (found := _first_float(value)) is not None:
            return found
    return None


def _is_refused(op: Any, arguments: tuple[Any, ...], value: Tensor) -> bool:
    if is_unjudged() or not _is_strict():
        return False
    if is_training() and op.namespace != "c10d":
        return True
    # Otherwise, gradients are not promised.
    if torch._C._current_graph_task_id() != -1:
        return False
    if op.namespace != "c10d":
        return _is_called_by_a_model() is not False
    # Outside a model, ranks add up losses, metrics and gradients.
    names = [argument.name for argument in op._schema.arguments]
    group = torch.distributed.ProcessGroup.unbox(arguments[names.index("process_group")])
    return bool(_is_called_by_a_model()) and group._get_backend(value.device).name() != "mc2"


def _innermost_module() -> str:
    for frame, _ in traceback.walk_stack(None):
        if isinstance(owner := frame.f_locals.get("self"), nn.Module | torch.optim.Optimizer):
            return type(owner).__name__
    return "the loss"


def _refusal(op: Any, value: Tensor) -> NotInvariantError:
    hint = " In training it mixes the batch; call eval()." if "batch_norm" in op.name() else ""
    if is_training():
        hint = " Make the optimiser with fused=False." if "::_fused_" in op.name() else hint
        node = torch._C._current_autograd_node()
        return NotInvariantError(
            f"{op} on {value.dtype} of the shape {tuple(value.shape)}, in "
            f"{node.name() if node else _innermost_module()}, is not known to be invariant, so "
            f"the weights could come to depend on the threads or the CPU.{hint}"
        )
    where, causes = (" on CUDA", "or the device") if value.is_cuda else ("", "or the CPU")
    return NotInvariantError(
        f"{op} on {value.dtype} of the shape {tuple(value.shape)} is not known to be invariant"
        f"{where}: its bits may depend on the batch, the threads {causes}.{hint} To run PyTorch's "
        "own kernel, put the call inside `with mc2.torch.invariant(strict=False):`. For a whole "
        "model or program, pass strict=False to invariant or parallelize, "
        "options={'strict': False} to torch.compile, or --no-strict to python -m mc2.torch"
    )


def run_or_refuse(
    op: Any, theirs: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    value = _first_float((*arguments, *named.values())) if _choices else None
    if value is None:
        # Integers are exact, but an op may make floats of them.
        result = theirs(*arguments, **named)
        value = _first_float((result,)) if _choices else None
        if value is None or not _is_refused(op, arguments, value):
            return result
    elif not _is_refused(op, arguments, value):
        return theirs(*arguments, **named)
    elif op.namespace == "aten":
        # If the arguments are wrong, PyTorch's error says more. The copies take its writes.
        arguments, named = _pytree.tree_map_only(Tensor, Tensor.clone, (arguments, named))
        with unjudged():
            theirs(*arguments, **named)
    raise _refusal(op, value)
