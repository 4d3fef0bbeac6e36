"""Libraries of compiled ops."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from . import _core, _torch_seam
from ._communicator import Communicator, handle_of
from ._errors import InvalidTypeError
from ._torch_seam import is_tracked

Array = TypeVar("Array")

PACKAGE = Path(_core.__file__).parent
BUNDLED = _core.open_library(bytes(PACKAGE / "lib" / "libmc2_ops.so"))


def bundled(
    name: str, *, is_elementwise: bool = False, skips_optional_results: bool = False
) -> _core.Op:
    return _core.Op(BUNDLED, name, is_elementwise, skips_optional_results)


def type_name(dtype: Any) -> str:
    """As kernels call a type of NumPy's or of PyTorch's."""
    text = getattr(dtype, "__name__", None) or str(dtype)
    short = text.removeprefix("torch.").replace("float", "f").replace("int", "i")
    return "f8" + short[3:].upper() if short.startswith("f8_") else short


def run(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """For an op with no gradient. Asking for one is an error, and not a silent zero."""
    if not is_tracked(*arguments):
        return function(*arguments)
    return _torch_seam.layer.run_without_gradient(name, function, *arguments)


class Op:
    """Takes the arguments of its source, by place or by name, and returns its results.

    The communicator may come at any place, or as `comm=`.
    """

    def __init__(self, op: _core.Op) -> None:
        self._op = op
        self.name = op.name
        self.arguments = tuple(op.arguments)

    def __call__(self, *arguments: Any, comm: Communicator | None = None, **named: Any) -> Any:
        given = [each for each in arguments if not isinstance(each, Communicator)]
        comm = next((each for each in arguments if isinstance(each, Communicator)), comm)
        handle = None if comm is None else handle_of(comm)
        left = self.arguments[len(given) :]
        if wrong := sorted(named.keys() - left):
            problem = "two values for" if wrong[0] in self.arguments else "an unknown argument"
            message = f"{self!r} got {problem} {wrong[0]!r}"
            if handle:
                handle.abort(message)
            raise InvalidTypeError(message)
        return run(self.name, self._op, handle, *given, *map(named.get, left))

    def returning(self, dtype: Any) -> "Op":
        """For an op whose arguments leave the type of its result open."""
        return Op(self._op.returning(type_name(dtype)))

    def pack(self, argument: str, weights: Any) -> _core.Packed:
        """Copies `weights` into the layout in which this op reads `argument` fastest."""
        return self._op.pack(argument, weights)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"


class Library:
    """Has each op as an attribute, and in `ops`. It stays loaded."""

    def __init__(self, address: int) -> None:
        self.ops = {name: Op(_core.Op(address, name)) for name in _core.list_ops(address)}

    def __getattr__(self, name: str) -> Op:
        ops: dict[str, Op] = vars(self).get("ops", {})
        if name not in ops:
            raise AttributeError(f"unknown op {name!r}; the library has {', '.join(ops)}")
        return ops[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.ops]

    def __repr__(self) -> str:
        return f"<mc2.Library: {', '.join(self.ops)}>"


def with_cuda_on_demand(address: int, compile_for_cuda: Callable[[], int]) -> Library:
    """Its ops take the code for CUDA tensors from the library that `compile_for_cuda` gives."""
    library = Library(address)
    for name in library.ops:
        library.ops[name] = Op(_core.Op(address, name, compile_for_cuda=compile_for_cuda))
    return library


def load(library: str | os.PathLike[str]) -> Library:
    """Opens a library that ops-compile has made, as the file is now."""
    return Library(_core.open_library(os.fsencode(library)))
