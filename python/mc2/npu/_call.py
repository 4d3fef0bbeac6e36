"""One call of a CANN operator. As in torch_npu, Python only makes room for the results."""

from types import TracebackType
from typing import Any, Self

import torch
from torch import Tensor

from .. import _core, _library
from .._communicator import Communicator, handle_of
from .._errors import Error, InvalidArgumentError, InvalidTypeError, NotSupportedError
from ..torch._process_groups import resolve

DType = torch.dtype | int | None

# torch_npu takes a type as PyTorch's number for it, or as 256 more than CANN's.
_BY_NUMBER = {
    **{0: torch.uint8, 1: torch.int8, 3: torch.int32, 4: torch.int64, 5: torch.float16},
    **{6: torch.float32, 15: torch.bfloat16, 23: torch.float8_e5m2, 24: torch.float8_e4m3fn},
    **{291: torch.float8_e5m2, 292: torch.float8_e4m3fn, 293: torch.float8_e8m0fnu},
}
_LACKING = {290: "hifloat8", 296: "fp4", 297: "fp4"}
_INT4 = 285
ACL_TYPES = {torch.int8: 2, torch.float8_e5m2: 35, torch.float8_e4m3fn: 36}
_ACL_E8M0 = 37


def unpack_int4(packed: Tensor) -> Tensor:
    """Each element holds several of a row, the first in its lowest bits."""
    pairs = packed.contiguous().view(torch.int8)
    return torch.stack([pairs << 4 >> 4, pairs >> 4], -1).flatten(-2)


class Call:
    """Has the arguments by torch_npu's names. An error in its block reaches the other ranks too."""

    def __init__(self, op: str, arguments: dict[str, Any]) -> None:
        self.op, self.arguments = op, dict(arguments)
        self._comms: list[Communicator] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not isinstance(error, Exception):
            return
        if isinstance(error, Error):
            error.args = (f"{self.op}: {error}",)
        for comm in self._comms:
            comm.abort(str(error))

    def group(self, name: str) -> Communicator:
        comm = resolve(self.arguments[name])
        self._comms.append(comm)
        self.arguments[name] = handle_of(comm)
        return comm

    def dtype(self, name: str) -> torch.dtype | None:
        """Takes out an argument that names a type."""
        given = self.arguments.pop(name, None)
        if given is None or given == -1:
            return None
        if given in _LACKING:
            raise NotSupportedError(f"{name} asks for {_LACKING[given]}, which mc2 lacks")
        if not isinstance(found := _BY_NUMBER.get(given, given), torch.dtype):
            raise InvalidTypeError(f"{name} is {given!r}, which is no type that mc2 knows")
        return found

    def tensor(self, name: str, least_dims: int = 2, holds_int4: bool = False) -> Tensor:
        """The argument, in the type that `NAME_dtype` says its bits have."""
        given = self.arguments[name]
        if not isinstance(given, Tensor):
            raise InvalidTypeError(f"{name} is a {type(given).__name__}, but must be a tensor")
        if given.ndim < least_dims:
            raise InvalidArgumentError(
                f"{name} has the shape {tuple(given.shape)}, but needs {least_dims} dimensions"
            )
        if self.arguments.get(f"{name}_dtype") == _INT4:
            del self.arguments[f"{name}_dtype"]
            given = unpack_int4(given)
        elif dtype := self.dtype(f"{name}_dtype"):
            # Other floats mean something else, so only integers stand for bits.
            is_bits = not given.is_floating_point() and given.element_size() == dtype.itemsize
            if dtype != given.dtype and not is_bits:
                raise InvalidTypeError(f"{name}_dtype is {dtype}, but {name} is {given.dtype}")
            given = given.view(dtype)
        if holds_int4 and given.dtype is torch.int32:
            given = unpack_int4(given)
        self.arguments[name] = given
        return given

    def set(self, **arguments: Any) -> None:
        self.arguments |= arguments

    def _as_passed(self, name: str) -> Any:
        given = self.arguments[name]
        if isinstance(given, Tensor):
            tensor = self.tensor(name, 0)
            if tensor.dtype is torch.float8_e8m0fnu:
                return tensor.view(torch.uint8), _ACL_E8M0
            return tensor
        # Counts often come as NumPy's arrays or numbers.
        if hasattr(given, "tolist"):
            return given.tolist()
        if isinstance(given, list | tuple):
            return [each.item() if hasattr(each, "item") else each for each in given]
        return given

    def run(self, operator: str, **results: Tensor | None) -> Any:
        """Fills `results` and returns them. They have no gradient."""
        passed = {name: self._as_passed(name) for name in [*self.arguments] if "dtype" not in name}
        # Of the types, only those that are numbers are for the operator.
        passed |= {name: value for name, value in self.arguments.items() if type(value) is int}
        if isinstance(sizes := passed.pop("group_sizes", passed.get("group_size")), list):
            # They are for M, N and K, and CANN has 16 bits for each.
            if len(sizes) > 3 or not all(0 <= size < 1 << 16 for size in sizes):
                raise InvalidArgumentError(f"the sizes of a block are {sizes}")
            passed["group_size"] = sum(size << 16 * at for at, size in enumerate(reversed(sizes)))

        def fill(*_: Any) -> tuple[Tensor | None, ...]:
            _core.run_cann_operator(operator, passed | results | {"uneven_shares": True})
            return tuple(results.values())

        return _library.run(self.op, fill, *passed.values())


def empty(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")
