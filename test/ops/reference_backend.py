"""Each kernel of the bundled ops gives the same bits on every target as on `reference`."""

# REQUIRES: python-package
# RUN: %pytest %s

import hashlib
import json
import os
from pathlib import Path

import mc2
import ml_dtypes
import numpy as np
import pytest
from tensors import mixed, targets

LIBRARIES = Path(os.environ["MC2_TEST_LIBRARIES"])
KERNELS = json.loads((LIBRARIES / "mc2_ops.json").read_text())["kernels"]
FLOATS = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}
TYPES = FLOATS | {"i8": np.int8, "i32": np.int32, "i64": np.int64, "u8": np.bool_}
RANKS, M, K, N = 2, 38, 301, 70
# Two experts on each rank, and the rows that each rank has for each of the four.
COUNTS = np.array([[9, 0, 20, 9], [10, 19, 1, 8]])


def sizes_for(op):
    """Those of each argument. Any that is not listed is left out."""
    row, rows = (N,), (M, N)
    if op == "attention":
        keys, masks = (2, 2, 150, 24), (2, 1, 9, 150)
        return {"q": (2, 4, 9, 24), "k": keys, "v": keys, "mask": masks, "keep": masks}
    if op == "rotary_embedding":
        return {"x": (M, 3, N)}
    if op in ("batch_matmul", "sequence_matmul"):
        return {"x": (3, M, K), "w": (3, K, N)}
    if "matmul" not in op:
        return {"x": rows, "logits": rows, "exponent": rows, "gamma": row, "beta": row} | {
            "weights": (M // 2, 2)
        }
    sizes = {"x": (M, K), "w": (K, N), "bias": row, "gamma": row, "scale": row, "residual": rows}
    if "grouped" in op:
        sizes |= {"w": (2, K, N), "shared_x": (M, K), "shared_w": (K, N)}
    if "weight_quant" in op:
        sizes |= {"scale": (5, N), "offset": (5, N)}
    if op.startswith("all_to_all_matmul"):
        sizes["w"] = RANKS * K, N
    if "all_gather" in op or "reduce_scatter" in op:
        sizes["residual"] = M * RANKS if "all_gather" in op else M // RANKS, N
    return sizes


def fixed_for(op, rank):
    """The arguments that cannot be random."""
    ids = np.repeat(np.arange(4), COUNTS[rank]).reshape(2, -1).T
    if op == "moe_distribute_dispatch":
        ids = np.concatenate([ids, ids])
    return {
        "by_expert": COUNTS[rank],
        "by_source": np.ascontiguousarray(COUNTS[:, 2 * rank : 2 * rank + 2]),
        "counts": np.array([M - 5, 5]),
        "ids": np.ascontiguousarray(ids),
        "experts": 2,
        "room": 4 * M,
        "group": 128,
        "first_row": K * rank if "reduce" in op else 0,
        "causal": True,
        "lengths": np.array([150, 77]),
        "seeds": np.arange(M),
        "top_k": np.arange(M),
        "top_p": np.linspace(0.1, 1, M, dtype=np.float32),
    } | ({} if op == "attention" else {"positions": np.arange(M) * 1000})


def make_arguments(kernel, rank, seed):
    sizes, fixed = sizes_for(kernel["op"]), fixed_for(kernel["op"], rank)
    arguments = {}
    for place, parameter in enumerate(kernel["parameters"]):
        name, dtype = parameter["name"], parameter["type"]
        if parameter.get("result"):
            continue
        if name in fixed:
            arguments[name] = fixed[name]
        elif name in sizes and len(sizes[name]) == len(parameter["dims"]):
            # The int8 ops that add up in integers need equal scales on all ranks.
            is_shared = parameter.get("replicated") or name == "scale"
            values = mixed(seed + 10 * place + (0 if is_shared else 1 + rank), *sizes[name])
            if dtype not in FLOATS:
                values = values > -0.1 if dtype == "u8" else np.clip(values * 30, -128, 127)
            arguments[name] = values.astype(TYPES[dtype])
    return arguments


def digest_all(comm, seed):
    library = mc2.load(LIBRARIES / "libmc2_ops.so")
    digests = {}
    for kernel in KERNELS:
        op = library.ops[kernel["op"]]
        types = tuple(parameter["type"] for parameter in kernel["parameters"])
        if kernel["op"].startswith("int8"):
            (y,) = (each for each in kernel["parameters"] if each["name"] == "y")
            op = op.returning(TYPES[y["type"]])
        for is_packed in False, True:
            arguments = make_arguments(kernel, comm.rank, seed)
            if is_packed and not any("column_axis" in each for each in kernel["parameters"]):
                continue
            if is_packed:
                arguments["w"] = op.pack("w", arguments["w"])
            results = op(comm=comm if kernel["communicates"] else None, **arguments)
            if not isinstance(results, tuple):
                results = [] if results is None else [results]
            data = b"".join(each.tobytes() for each in results if each is not None)
            digests[kernel["op"], types, is_packed] = hashlib.sha256(data).hexdigest()
    return digests


def run_on(target, seed=0):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MC2_TARGET", target)
        return mc2.spawn(lambda comm: digest_all(comm, seed), RANKS)


@pytest.fixture(scope="module")
def expected():
    return run_on("reference")


@pytest.mark.parametrize("target", targets()[:-1])
def test_same_bits(expected, target):
    assert run_on(target) == expected
    assert len({key[:2] for key in expected[0]}) == len(KERNELS)


def test_other_inputs_give_other_bits(expected):
    other = run_on(targets()[0], seed=1000)[0]
    unchanged = {key[0] for key in other if other[key] == expected[0][key]}
    assert unchanged == {"distribute_barrier", "moe_count_tokens"}
