"""No schedule changes a bit: random ones give the results of the reference back end.

Arguments: the checkout, and optionally how many rounds.
"""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s %{source} %if full %{ 6 %}

import random
import re
import sys
from pathlib import Path

import numpy as np
from contract import in_blocks
from programs import succeeds
from tensors import TYPES, assert_same_bits, mixed, run_op, targets

OPS = Path(sys.argv[1], "ops")
ROUNDS = int(sys.argv[2]) if sys.argv[2:] else 1
LANES = {"avx512": 16, "avx2": 8}
rng = random.Random(1)


def choose_schedule(target, least_vectors):
    widths = [each for each in (1, 2, 4) if least_vectors <= each <= 64 // LANES[target]]
    return {
        "rows": rng.choice([1, 3, 4, 7]),
        "vectors": rng.choice(widths),
        "unroll": rng.choice([1, 3, 4]),
        "unroll_from_rows": rng.choice([1, 9, 100]),
        "prefetch_streams": rng.choice([0, 1, 3, 16]),
        "prefetch_window": rng.choice([0, 1000]),
        "block_rows": rng.choice([1, 5, 40]),
        "widen_from_rows": rng.choice([1, 20, 1000]),
        "panels_for_one_row": rng.choice([1, 3, 16]),
        "prefetch_bytes": rng.choice([0, 100]),
        "unpacked_rows": rng.choice([0, 5, 1000]),
        "task_cost": rng.choice([1, 1 << 20]),
        "run_columns": rng.choice([1, 50, 77]),
    }


def list_cases(seed):
    x, w = mixed(seed, rng.choice([2, 13, 53]), 301), mixed(seed + 1, 301, 135)
    codes = np.random.RandomState(seed).randint(-8, 8, w.shape).astype(np.int8)
    heads = mixed(seed, 2, 4, 150, 24)
    quantised = {"x": x, "w": codes, "scale": abs(w[:1])}
    blocks = in_blocks(codes.T[:112], w[:112, :10].astype(np.float16), rng.choice([4, 8]))
    return [
        ("block_matmul", [], {"x": x[:1], **blocks}),
        ("block_matmul", [], {"x": x, **blocks}),
        ("matmul_all_reduce", ["-n", 3], {"x": x, "w": w, "bias": w[0]}),
        ("weight_quant_matmul", [], quantised),
        (
            "attention",
            ["causal=true"],
            {"q": heads[:, :, :9], "k": heads[:, :2], "v": heads[:, 2:]},
        ),
        ("rotary_embedding", [], {"x": mixed(seed, 3, 2, 202), "positions": np.arange(3)}),
    ]


for seed in range(ROUNDS):
    for target in (each for each in targets() if each in LANES):
        for op, options, tensors in list_cases(seed):
            dtype = rng.choice(TYPES)
            fields = choose_schedule(target, least_vectors=2 if "scale" in tensors else 1)
            compile = "ops-compile", OPS / f"{op}.mlir", f"-DDTYPE={dtype}", f"--target={target}"
            text = succeeds(*compile, "--emit=scheduled").stdout
            edited = text
            for name, value in fields.items():
                edited = re.sub(rf"\b{name} = \d+(?=[,>])", f"{name} = {value}", edited)
            assert edited != text, op
            Path("trial.mlir").write_text(edited)
            succeeds("ops-compile", "trial.mlir", "-o", "libtrial.so")

            print(op, dtype, target, fields)
            call = op, "--dtype", dtype, "--threads", 2, *options
            expected = run_op(*call, "--target", "reference", **tensors)
            assert_same_bits(run_op(*call, "--library", "libtrial.so", **tensors), expected)
