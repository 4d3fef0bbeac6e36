"""Calls each kernel of the bundled ops on arguments that follow from a seed."""

import hashlib
import json
import os
from pathlib import Path

import mc2
import ml_dtypes
import numpy as np
import pytest
from tensors import mixed

LIBRARIES = Path(os.environ["MC2_TEST_LIBRARIES"])
KERNELS = json.loads((LIBRARIES / "mc2_ops.json").read_text())["kernels"]
FLOATS = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}
FLOATS |= {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}
TYPES = FLOATS | {"i8": np.int8, "i32": np.int32, "i64": np.int64, "u8": np.bool_}
K, N = 301, 70


def counts_for(ranks, m):
    """The rows that each rank has for each expert. There are two experts on each rank."""
    chances = np.array([1, 0, *[2, 1] * (ranks - 1)])
    first = np.random.RandomState(ranks).multinomial(m, chances / chances.sum())
    # Each rank then also receives m rows.
    return np.array([np.roll(first, 2 * rank) for rank in range(ranks)])


def sizes_for(op, ranks, m):
    """Those of each argument. Any that is not listed is left out."""
    row, rows = (N,), (m, N)
    if op == "attention":
        keys, masks = (2, 2, 150, 24), (2, 1, 9, 150)
        return {"q": (2, 4, 9, 24), "k": keys, "v": keys, "mask": masks, "keep": masks}
    if op == "paged_attention":
        fresh, cache = (m, 2, 1, 24), (8, 2, 40, 24)
        return {"q": (m, 4, 1, 24), "k": fresh, "v": fresh, "keys": cache, "values": cache}
    if op == "rotary_embedding":
        return {"x": (m, 3, N)}
    if op == "block_matmul":
        return {"x": (m, K), "codes": (5, 10, 256), "scales": (5, 10, 16), "bias": (5, 16)}
    if op == "quantize_blocks":
        return {"w": (m, 32)}
    if op.endswith("scale_blocks"):
        return {"x": rows, "scale": (-(-m // 3), -(-N // 32))}
    if op == "moe_sum_choices":
        return {"rows": (m, 3, N), "weights": (m, 3), "shared": rows, "residual": rows}
    if op == "moe_prune_choices":
        return {"weights": rows, "threshold": row, "active": (m,)}
    if op in ("add", "moe_constant_experts", "quantize_columns"):
        return dict.fromkeys(["x", "term", "alpha1", "alpha2", "v"], rows) | {"scale": row}
    if op.startswith("binned"):
        state = (m // ranks if "scatter" in op else m, N)
        sizes = dict.fromkeys(["x", "least", "level", "high", "middle", "low"], state)
        return sizes | {"a": (K, m), "b": (K, N)}
    if op == "attention_backward":
        depth = 24 if m % 4 else 23
        keys, masks = (2, 150, depth), (2, m, 150)
        return {
            "g": (2, m, depth),
            "q": (2, m, depth),
            "k": keys,
            "v": keys,
            "mask": masks,
            "keep": masks,
        }
    if op == "grouped_matmul_backward":
        return {"x": (K, m), "g": (K, N)}
    if op.endswith("backward") or op.startswith(("adam", "sgd")):
        sizes = dict.fromkeys(["g", "x", "y", "w", "mean", "square", "velocity"], rows)
        return sizes | {"gamma": row} | ({"g": (m,)} if "entropy" in op else {})
    if op in ("batch_matmul", "sequence_matmul"):
        return {"x": (3, m, K), "w": (3, K, N)}
    if "matmul" not in op:
        return {"x": rows, "logits": rows, "exponent": rows, "gamma": row, "beta": row} | {
            "weights": (m // 2, 2)
        }
    sizes = {"x": (m, K), "w": (K, N), "bias": row, "gamma": row, "scale": row, "residual": rows}
    if op.startswith("tensor_core") and "reduce" in op:
        # Ranks must cut K at multiples of 64.
        sizes |= {"x": (m, 320), "w": (320, N)}
    if "grouped" in op:
        sizes |= {"w": (2, K, N), "shared_x": (m, K), "shared_w": (K, N)}
    if "weight_quant" in op:
        sizes |= dict.fromkeys(["scale", "offset"], (-(-K * ranks // 128), N))
    if op.startswith("all_to_all_matmul"):
        sizes["w"] = ranks * K, N
    if "all_gather" in op or "reduce_scatter" in op:
        sizes["residual"] = m * ranks if "all_gather" in op else m // ranks, N
    return sizes


def fixed_for(op, rank, ranks, m):
    """The arguments that cannot be random."""
    counts = counts_for(ranks, m)
    ids = np.repeat(np.arange(2 * ranks), counts[rank]).reshape(2, -1).T
    if op == "moe_distribute_dispatch":
        ids = np.concatenate([ids, ids])
    if op == "embedding_backward":
        return {"ids": np.arange(m)[:, None] * 3 % 5, "rows": 6}
    if op == "paged_attention":
        table, tokens = np.array([[5, 0, 3, 6], [1, 7, 2, 4]]), np.arange(m)
        places = {"requests": tokens // 5 % 2, "positions": tokens[:, None] * 7 % 160}
        return places | {"table": table, "window": 70}
    if op == "attention_backward":
        return {"scale": 0.01}
    if op.endswith("scale_blocks"):
        return {"block_rows": 3, "block_columns": 32}
    if op == "moe_balance_experts":
        table = np.array([[1 + expert % 3, 9, expert, 5] for expert in range(2 * ranks)])
        return {"ids": np.ascontiguousarray(ids), "table": table, "rank": 1, "ranks": m % 4}
    if op.startswith(("adam", "sgd")):
        names = "rate root one_minus_beta1 beta2 one_minus_beta2 epsilon momentum penalty"
        return {name: 0.1 * (1 + place) for place, name in enumerate(names.split())}
    return {
        "ends": np.array([150, 150, K]),
        "targets": np.arange(m) * 5 - 5,
        "by_expert": counts[rank],
        "by_source": np.ascontiguousarray(counts[:, 2 * rank : 2 * rank + 2]),
        "counts": np.array([m - m // 7, m // 7]),
        "ids": np.ascontiguousarray(ids),
        "half": 8.0,
        "experts": 2,
        "room": 2 * ranks * m,
        "group": 128,
        "first_row": K * rank if "reduce" in op else 0,
        "causal": True,
        "lengths": np.array([150, 77]),
        "seeds": np.arange(m),
        "top_k": np.arange(m),
        "top_p": np.linspace(0.1, 1, m, dtype=np.float32),
    } | ({} if op == "attention" else {"positions": np.arange(m) * 1000})


def make_arguments(kernel, rank, ranks, m, seed):
    sizes, fixed = sizes_for(kernel["op"], ranks, m), fixed_for(kernel["op"], rank, ranks, m)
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
            arguments[name] = (abs(values) if name == "square" else values).astype(TYPES[dtype])
    return arguments


def digest_all(comm, kernels, m, seed):
    library = mc2.load(LIBRARIES / "libmc2_ops.so")
    digests = {}
    for kernel in kernels:
        op = library.ops[kernel["op"]]
        types = tuple(parameter["type"] for parameter in kernel["parameters"])
        if kernel["op"].startswith(("int8", "from_f32", "quantize_tokens_fp8")):
            (y,) = (each for each in kernel["parameters"] if each["name"] == "y")
            op = op.returning(TYPES[y["type"]])
        weights = [each["name"] for each in kernel["parameters"] if "column_axis" in each]
        for is_packed in [False, True] if weights else [False]:
            arguments = make_arguments(kernel, comm.rank, comm.size, m, seed)
            if is_packed:
                arguments |= {name: op.pack(name, arguments[name]) for name in weights}
            results = op(comm=comm if kernel["communicates"] else None, **arguments)
            if not isinstance(results, tuple):
                results = [] if results is None else [results]
            data = b"".join(each.tobytes() for each in results if each is not None)
            digests[kernel["op"], types, is_packed] = hashlib.sha256(data).hexdigest()
    return digests


def run_on(target, seed=0, ranks=2, m=38, kernels=KERNELS):
    """Each rank's digests. `m` counts rows, and is a multiple of 2 and of `ranks`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MC2_TARGET", target)
        return mc2.spawn(lambda comm: digest_all(comm, kernels, m, seed), ranks)
