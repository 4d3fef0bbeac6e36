"""Checks of torch_npu's arguments. Each message names the one that is at fault."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from .._communicator import Communicator, failing_together
from .._errors import InvalidArgumentError, NotSupportedError
from ..torch._process_groups import resolve

ON_THE_WIRE = "int8 on the wire"
SECOND_GROUP = "a second group of ranks"


class Arguments:
    def __init__(self, op: str, comm: Communicator) -> None:
        self.op, self.comm = op, comm

    def require(self, name: str, value: Any, *allowed: Any) -> None:
        if value not in allowed:
            choices = " or ".join(map(repr, allowed))
            raise InvalidArgumentError(f"{self.op}: {name} is {value!r}, but must be {choices}")

    def require_size(self, name: str, size: int) -> None:
        if size != self.comm.size:
            raise InvalidArgumentError(
                f"{self.op}: {name} is {size}, but hcom has {self.comm.size}"
            )

    def refuse(self, feature: str, **arguments: Any) -> None:
        """Fails for any that is neither None nor a zero or an empty text."""
        for name, value in arguments.items():
            if isinstance(value, Tensor) or value:
                raise NotSupportedError(f"{self.op}: {name} asks for {feature}, which mc2 lacks")

    def refuse_fp8(self, **arguments: Any) -> None:
        for name, value in arguments.items():
            if "float8" in str(getattr(value, "dtype", value)):
                self.refuse("fp8", **{name: True})


@contextlib.contextmanager
def checking(op: str, hcom: Any, **operands: Any) -> Iterator[Arguments]:
    """An error in the block reaches the other ranks too."""
    comm = resolve(hcom)
    with failing_together(comm):
        arguments = Arguments(op, comm)
        arguments.refuse_fp8(**operands)
        yield arguments
