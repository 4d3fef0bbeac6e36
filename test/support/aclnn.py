"""Calls libopapi as a program for CANN does, with ranks as threads and NumPy's arrays."""

import ctypes
import os
import re
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int64, c_uint64, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np

LIBRARIES = Path(os.environ["MC2_TEST_LIBRARIES"])
HEADERS = LIBRARIES.parent / "runtime/compat/generated/include/aclnnop"
acl = ctypes.CDLL(str(LIBRARIES / "libopapi.so"))
acl.aclCreateTensor.restype = acl.aclCreateIntArray.restype = c_void_p
acl.aclCreateTensorList.restype = c_void_p
acl.aclGetRecentErrMsg.restype = ctypes.c_char_p

# By the numbers of aclDataType.
DTYPES = {
    **{0: "float32", 1: "float16", 2: "int8", 3: "int32", 9: "int64", 10: "uint64", 12: "bool"},
    **{27: "bfloat16", 29: "int4", 35: "float8_e5m2", 36: "float8_e4m3fn", 37: "float8_e8m0fnu"},
}
DTYPES = {number: np.dtype(getattr(ml_dtypes, name, name)) for number, name in DTYPES.items()}
NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
SCALARS = {
    "int64_t": c_int64,
    "bool": ctypes.c_bool,
    "double": ctypes.c_double,
    "float": ctypes.c_float,
}


def read_signatures():
    """The type and the name of each parameter, by function."""
    text = "".join(header.read_text() for header in HEADERS.glob("*.h"))
    found = re.findall(r"aclnn(\w+)GetWorkspaceSize\((.*?)\);", text, re.S)
    return {name: re.findall(r"(\w+) \*?(\w+),", listed)[:-1] for name, listed in found}


SIGNATURES = read_signatures()


class Failure(Exception):
    def __init__(self, status):
        super().__init__(f"{status}: {acl.aclGetRecentErrMsg().decode()}")


def check(status):
    if status:
        raise Failure(status)


def numbers(values):
    return (c_int64 * len(values))(*values), c_uint64(len(values))


def tensor(array, layout=2):
    """It keeps the array's strides. ml_dtypes has a byte for each int4, and CANN half of one."""
    memory, strides = array, [stride // array.itemsize for stride in array.strides]
    if array.dtype == ml_dtypes.int4:
        codes = array.ravel("K").astype(np.int8)
        memory = codes[::2] & 15 | codes[1::2] << 4
    shape = numbers(array.shape)
    address = c_void_p(memory.ctypes.data)
    made = acl.aclCreateTensor(
        *shape, NUMBERS[array.dtype], numbers(strides)[0], c_int64(0), layout, *shape, address
    )
    handle = c_void_p(made)
    handle.memory = memory
    return handle


def as_argument(kind, value):
    if kind in SCALARS:
        return SCALARS[kind](value or 0)
    if value is None or isinstance(value, c_void_p):
        return value
    if kind == "aclTensorList":
        members = (c_void_p * len(value))(*map(tensor, value))
        return c_void_p(acl.aclCreateTensorList(members, c_uint64(len(value))))
    if kind == "aclIntArray":
        return c_void_p(acl.aclCreateIntArray(*numbers(value)))
    return value.encode() if kind == "char" else tensor(value)


def prepare(function, **given):
    """The first phase. What is not given is null or 0."""
    assert given.keys() <= {name for _, name in SIGNATURES[function]}
    arguments = [as_argument(kind, given.get(name)) for kind, name in SIGNATURES[function]]
    size, executor = c_uint64(1), c_void_p()
    first = getattr(acl, f"aclnn{function}GetWorkspaceSize")
    check(first(*arguments, byref(size), byref(executor)))
    assert size.value == 0
    executor.arguments = arguments
    return executor


def launch(function, executor, stream=None):
    check(getattr(acl, f"aclnn{function}")(None, c_uint64(0), executor, stream))


def synchronize(stream=None):
    check(acl.aclrtSynchronizeStreamWithTimeout(stream, 60_000))


def call(function, **given):
    executor = prepare(function, **given)
    launch(function, executor)
    synchronize()


def on_devices(body, *groups):
    """The results of `body(device, name of each of its groups)`. A group lists devices."""
    names, comms = {}, []
    for devices in groups:
        made, name = (c_void_p * len(devices))(), ctypes.create_string_buffer(128)
        check(acl.HcclCommInitAll(len(devices), (ctypes.c_int32 * len(devices))(*devices), made))
        comms += map(c_void_p, made)
        for device, comm in zip(devices, made, strict=True):
            check(acl.HcclGetCommName(c_void_p(comm), name))
            names.setdefault(device, []).append(name.value.decode())

    def run(device):
        check(acl.aclrtSetDevice(device))
        return body(device, *names[device])

    with ThreadPoolExecutor(len(names)) as pool:
        futures = [pool.submit(run, device) for device in sorted(names)]
    for comm in comms:
        check(acl.HcclCommDestroy(comm))
    return [future.result() for future in futures]
