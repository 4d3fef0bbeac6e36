"""What the extension needs of NumPy, and of other libraries with DLPack."""

import numbers
import sys
from typing import Any

import numpy as np

from ._errors import InvalidArgumentError, InvalidTypeError

# Among DLPack's devices. The second of CUDA's is managed memory.
_CPU, _CUDA = 1, (2, 13)
_TYPES: dict[str, np.dtype[Any]] = {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "fiu" for size in (2, 4, 8)
} | {"i8": np.dtype("i1"), "u8": np.dtype("u1"), "bool": np.dtype(bool)}
# NumPy has these only from ml_dtypes, which calls them as PyTorch does.
_ADDED_TYPES = {"bfloat16": "bf16", "float8_e4m3fn": "f8E4M3FN", "float8_e5m2": "f8E5M2"}


class Numbers(np.ndarray[Any, Any]):
    """Holds what the caller gave as numbers or lists. These go with arrays on any device."""


def for_each_request(value: Any, dtype: str, logits: Any) -> Any:
    """Numbers and lists become arrays. The op checks anything else."""
    if not isinstance(value, numbers.Real | list | tuple):
        return value
    given = np.asarray(value, object)
    if dtype == "int64":
        if not all(isinstance(each, numbers.Integral) for each in given.flat):
            return value
        # Seeds may well be unsigned.
        given = np.asarray((given + (1 << 63)) % (1 << 64) - (1 << 63), object)
    array = given.astype(dtype)
    array = array if array.ndim else np.full(getattr(logits, "shape", ())[:-1], array)
    return array.view(Numbers)


def view(array: Any, name: str) -> Any:
    """The same memory as a plain NumPy array, or None if it is on a CUDA device."""
    if isinstance(array, np.ma.MaskedArray):
        raise InvalidTypeError(f"{name} is a masked array, and mc2 would ignore its mask")
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    if not hasattr(array, "__dlpack__"):
        raise InvalidTypeError(
            f"{name} is a {type(array).__name__}, but must be a NumPy array, "
            "a PyTorch tensor or something else with DLPack"
        )
    if (device := array.__dlpack_device__())[0] in _CUDA:
        return None
    if device[0] != _CPU:
        raise InvalidArgumentError(
            f"{name} is on the DLPack device {device}, but mc2 runs on the CPU and on NVIDIA's GPUs"
        )
    try:
        return np.from_dlpack(array)
    except (BufferError, RuntimeError) as error:
        # NumPy's DLPack has no bf16, but a library may give it as ml_dtypes' type.
        if hasattr(array, "__array__"):
            return np.asarray(array)
        raise InvalidTypeError(f"cannot read {name}: {error}") from error


def like(original: Any, result: Any) -> Any:
    """`result` in the library of `original`, if that follows the array API."""
    if isinstance(original, np.ndarray | np.generic) or not hasattr(
        original, "__array_namespace__"
    ):
        return result
    return original.__array_namespace__().asarray(result)


def added_type(array: Any) -> str:
    return _ADDED_TYPES.get(array.dtype.name, "")


def empty(shape: tuple[int, ...], type_name: str) -> Any:
    if type_name in _TYPES:
        return np.empty(shape, _TYPES[type_name])
    if "ml_dtypes" not in sys.modules:
        raise InvalidTypeError(
            f"the result is {type_name}, which NumPy has only with ml_dtypes imported"
        )
    (name,) = (name for name, ours in _ADDED_TYPES.items() if ours == type_name)
    return np.empty(shape, getattr(sys.modules["ml_dtypes"], name))


def on_host(array: Any) -> Any:
    """The values as a NumPy array. That is a copy if they are on a card."""
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return array.numpy(force=True)
    if (same := view(array, "the array")) is not None:
        return same
    return np.from_dlpack(_HostCopy(array))


class _HostCopy:
    """Asks the array's library for the copy, which NumPy itself can only do from version 2.1."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options | {"dl_device": (_CPU, 0)})


def mark_as_written(tensor: Any) -> None:
    torch = sys.modules["torch"]
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


def dense_copy(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np.array(array, order="C")
    return array.detach().clone(memory_format=sys.modules["torch"].contiguous_format)
