"""Runs a function of aclnn on several ranks, and compares its outputs with the reference."""

import copy

import aclnn
import cann_reference
import ml_dtypes
import numpy as np
from tensors import mixed

f16, bf16, f32 = np.float16, ml_dtypes.bfloat16, np.float32
e4m3, e5m2, e8m0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e8m0fnu


class Maker:
    """Gives arrays that differ from each other, and between seeds."""

    def __init__(self, seed):
        self.seed = 1000 * seed

    def __call__(self, dtype, *shape):
        self.seed += 1
        values = np.tanh(mixed(self.seed, *shape))
        reach = {"int8": 127, "int4": 7, "int32": 5000}.get(np.dtype(dtype).name)
        return (
            np.rint(values * reach).astype(np.int32).astype(dtype)
            if reach
            else values.astype(dtype)
        )

    def scale(self, dtype, *shape):
        return (0.001 + abs(self(f32, *shape)) / 16).astype(dtype)


def out(dtype, *shape):
    """It is full of what no result is."""
    return np.full(shape, 77).astype(dtype)


def run(function, make, groups):
    """Each rank's arguments before the call, and after it."""
    names = [
        name for kind, name in aclnn.SIGNATURES[function] if name in ("group", "groupEp", "groupTp")
    ]

    def body(rank, *of_groups):
        arguments = make(rank, Maker(rank)) | dict(zip(names, of_groups, strict=False))
        before = copy.deepcopy(arguments)
        aclnn.call(function, **arguments)
        return before, arguments

    return zip(*aclnn.on_devices(body, *groups), strict=True)


def compare(function, before, after):
    """Returns how many outputs it has compared. One may be longer than its result, with zeros."""
    compared = 0
    for own, ended in zip(before, after, strict=True):
        for name, values in cann_reference.expected(function, before, own).items():
            if ended.get(name) is None:
                continue
            actual, values = ended[name].ravel(), np.ravel(values)
            wanted = values.astype(actual.dtype)
            if name == "y1Out" and own["actType"] in (1, 2, 4):
                np.testing.assert_allclose(f32(actual), values, rtol=2**-7, atol=1e-6)
            else:
                assert actual[: len(wanted)].tobytes() == wanted.tobytes(), (name, actual, wanted)
            if name != "epRecvCounts":
                assert not f32(actual[len(wanted) :]).any(), name
            compared += 1
    return compared


def verify(function, make, ranks=3, groups=None):
    """`make(rank, maker)` gives a rank's arguments. Returns them as they are after the call."""
    before, after = run(function, make, groups or [range(ranks)])
    assert compare(function, before, after) >= len(after)
    return after


def grid(ep, tp):
    """Each device is first in a group of `ep`, and then in one of `tp`."""
    devices = np.arange(ep * tp).reshape(ep, tp)
    return devices.T.tolist() + devices.tolist()
