"""No schedule changes a bit, nor does a value that padding could disturb.

Arguments: the checkout, and optionally how many rounds.
"""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s %{source} %if full %{ 8 %}

import random
import re
import sys
from pathlib import Path

import numpy as np
from programs import succeeds
from tensors import TYPES, assert_same_bits, mixed, run_op

OPS = Path(sys.argv[1], "ops")
ROUNDS = int(sys.argv[2]) if sys.argv[2:] else 2
ALWAYS, NEVER = 0, 1 << 24
rng = random.Random(1)


def choose_schedule(tiled_from):
    thread_rows, thread_columns = rng.choice([(4, 4), (8, 4), (4, 16)])
    return {
        "thread_rows": thread_rows,
        "thread_columns": thread_columns,
        "tile_rows": thread_rows * rng.choice([4, 8]),
        "tile_columns": thread_columns * rng.choice([8, 16]),
        "tile_terms": rng.choice([8, 16, 32]),
        "resident_blocks": rng.choice([1, 3]),
        "tiled_from_percent": tiled_from,
        "stream_rows": rng.choice([1, 4, 16]),
        "stream_columns": rng.choice([1, 2, 4]),
        "stream_chunks": rng.choice([1, 2, 8]),
        "stream_lanes": rng.choice([1, 4, 32]),
        "stream_threads": rng.choice([32, 128]),
        "stream_blocks": 1,
        "narrow_below_percent": rng.choice([0, 1 << 24]),
        "queries": rng.choice([1, 4, 16]),
        "threads": rng.choice([32, 256]),
        "thread_elements": rng.choice([1, 64]),
    }


def choose_tensor_schedule(tiled_from):
    return {
        "stages": rng.choice([2, 3, 5]),
        "band_rows": rng.choice([128, 256]),
        "tiled_from_rows": tiled_from,
        "stream_rows": rng.choice([8, 16, 32]),
        "stream_columns": rng.choice([16, 32, 64]),
        "stream_terms": rng.choice([64, 256]),
        "stream_blocks": 1,
    }


def treacherous(seed, terms):
    """Returns an x and a w whose results change if a leaf sees its neighbour's terms."""
    x, w = mixed(seed, rng.choice([2, 13, 37]), terms), mixed(seed + 1, terms, 75)
    # These products underflow to -0, so each leaf sums to that.
    x[0], w[:, 0] = -(2.0**-100), 2.0**-100
    for column in range(1, 9):
        w[rng.randrange(terms), column] = np.inf
    # This is the last term of the first leaf.
    leaf = terms
    while leaf > 128:
        leaf = -(-leaf // 2)
    w[leaf - 1, 9] = x[1, leaf - 1] = np.inf
    return x, w


def list_cases(seed):
    x, w = treacherous(seed, rng.choice([301, 1030, 1100]))
    codes = np.random.RandomState(seed).randint(-128, 128, w.shape).astype(np.int8)
    groups = mixed(seed, -(-len(w) // 64), 75)
    heads = mixed(seed, 1, 4, 70, 24)
    return [
        ("matmul", [], {"x": x, "w": w}),
        ("matmul_all_reduce", ["--split", f"99,1,{len(w) - 100}"], {"x": x, "w": w}),
        ("tensor_core_matmul", [], {"x": np.tile(x, (8, 1)), "w": np.tile(w, 2)}),
        ("tensor_core_matmul_all_reduce", ["--split", f"64,192,{len(w) - 256}"], {"x": x, "w": w}),
        ("weight_quant_matmul", ["group=64"], {"x": x, "w": codes, "scale": groups}),
        (
            "attention",
            ["causal=true"],
            {"q": heads[:, :, :9], "k": heads[:, :2], "v": heads[:, 2:]},
        ),
        ("layer_norm", [], {"x": mixed(seed, 3, 1202)}),
    ]


for seed in range(ROUNDS):
    for op, options, tensors in list_cases(seed):
        tiled_from = [ALWAYS, NEVER][seed % 2]
        if op.startswith("tensor_core"):
            dtype, fields = rng.choice(["bf16", "f16"]), choose_tensor_schedule(tiled_from)
        else:
            dtype = "f32" if op == "matmul" else rng.choice(TYPES)
            fields = choose_schedule(tiled_from)
        compile = "ops-compile", OPS / f"{op}.mlir", f"-DDTYPE={dtype}", "--target=cuda"
        text = edited = succeeds(*compile, "--emit=scheduled").stdout
        for name, value in fields.items():
            edited = re.sub(rf"\b{name} = \d+(?=[,>])", f"{name} = {value}", edited)
        assert edited != text, op
        Path("trial.mlir").write_text(edited)
        succeeds("ops-compile", "trial.mlir", "-o", "libtrial.so")

        print(op, dtype, fields)
        call = op, "--dtype", dtype, *options
        expected = run_op(*call, "--target", "reference", **tensors)
        on_card = run_op(*call, "--target", "cuda", "--library", "libtrial.so", **tensors)
        assert_same_bits(on_card, expected)
        if op == "matmul":
            assert np.signbit(expected[0, 0]) and expected[0, 0] == 0, expected[0, 0]
