"""Plain collectives, on floats and integers of any shape. Each returns a new array."""

from typing import Any, Literal, cast

from ._communicator import Communicator, failing_together, handle_of
from ._errors import InvalidArgumentError
from ._library import Array, run

Reduction = Literal["sum", "product", "max", "min"]
_REDUCTIONS = ("sum", "product", "max", "min")  # In the order of mc2_reduction.


def _number_of(reduction: str, comm: Communicator) -> int:
    if reduction not in _REDUCTIONS:
        with failing_together(comm):
            raise InvalidArgumentError(
                f"reduction is {reduction!r}, but must be one of {', '.join(_REDUCTIONS)}"
            )
    return _REDUCTIONS.index(reduction)


def _run(name: str, comm: Communicator, *arguments: Any) -> Any:
    # PyTorch's compiler loses the object of a bound method that is not written in Python.
    return run(name, lambda *given: getattr(handle_of(comm), name)(*given), *arguments)


def all_reduce(x: Array, comm: Communicator, reduction: Reduction = "sum") -> Array:
    """Every rank gets the sum of all ranks' x, in the contract's order."""
    number = _number_of(reduction, comm)
    return cast(Array, _run("all_reduce", comm, x, number))


def reduce_scatter(x: Array, comm: Communicator, reduction: Reduction = "sum") -> Array:
    """Each rank gets its share of that sum's first dimension; the first ranks take any rest."""
    number = _number_of(reduction, comm)
    return cast(Array, _run("reduce_scatter", comm, x, number))


def all_gather(x: Array, comm: Communicator) -> Array:
    """Joins all ranks' x along the first dimension, whose sizes may differ."""
    return cast(Array, _run("all_gather", comm, x))


def broadcast(x: Array, comm: Communicator, root: int = 0) -> Array:
    """Every rank gets the x of `root`. The others' x give the shape and the type."""
    return cast(Array, _run("broadcast", comm, x, root))
