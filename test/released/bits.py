"""The digests of contract version 1 never change, from today's ops or from those of release 0.1.

libreleased.so is that release's `ops-compile -DDTYPE=f32 -DAICORE_EXCEPTION_RESTART --target
generic,avx2`, for the ops in RELEASED. Never build it again.
"""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s %S/Inputs/libreleased.so > bits.txt
# RUN: diff -u %S/Inputs/bits.txt bits.txt

import platform
import sys

import numpy as np
from programs import succeeds

RELEASED = "matmul_all_reduce matmul_reduce_scatter all_gather_matmul matmul_all_to_all rms_norm"
ROUTINES = "silu gelu gelu_tanh sigmoid softplus tanh erf exp expm1 sin cos"

# Integers and a division, since a library's distributions may round otherwise one day.
random = np.random.RandomState(0)
SHAPES = {"x": (5, 700), "w": (700, 70), "bias": 70, "residual": (5, 70), "gamma": 700}
SHAPES |= {"heads": (2, 4, 9, 16), "tokens": (5, 3, 16), "left": (2, 3, 300), "right": (2, 300, 5)}
for name, shape in SHAPES.items():
    np.save(name, (random.randint(-(10**6), 10**6, shape) / 333333).astype("f4"))
np.save("positive", np.abs(np.load("x.npy")))
np.save("positions", np.arange(5) * 1000)
np.save("codes", random.randint(-127, 128, (700, 70)).astype("i1"))
np.save("small", random.randint(-127, 128, (5, 700)).astype("i1"))
np.save("groups", np.load("residual.npy") / 64)
np.save("columns", np.load("bias.npy") / 64)

LAYER = "x=x.npy w=w.npy bias=bias.npy"
CASES = [
    f"matmul {LAYER} residual=residual.npy",
    *(f"{op} {LAYER} -n 3" for op in RELEASED.split()[:-1]),
    f"matmul_all_reduce {LAYER} -n 2 --split 100,600",
    f"matmul_all_reduce_add_rms_norm {LAYER} residual=residual.npy -n 2",
    "matmul x=x.npy w=codes.npy scale=groups.npy offset=groups.npy",
    "int8_matmul x=small.npy w=codes.npy scale=columns.npy",
    "all_reduce x=x.npy -n 5",
    *(f"{op} x=left.npy w=right.npy" for op in ("batch_matmul", "sequence_matmul")),
    *(f"{op} x=x.npy gamma=gamma.npy" for op in ("rms_norm", "layer_norm")),
    *(f"{op} x=x.npy" for op in f"softmax log_softmax sum mean quantize_tokens {ROUTINES}".split()),
    *(f"{op} x=positive.npy" for op in ("log", "log2", "log1p", "sqrt", "rsqrt")),
    "pow x=positive.npy exponent=x.npy",
    "rotary_embedding x=tokens.npy positions=positions.npy",
    "attention q=heads.npy k=heads.npy v=heads.npy causal=true",
    "sample logits=x.npy seeds=positions.npy positions=positions.npy",
]


def digests(case, dtype, *options):
    printed = succeeds("mc2-run", *case.split(), "--dtype", dtype, *options).stdout
    return "+".join(line.split()[-1] for line in printed.splitlines())


for case in CASES:
    print(*(digests(case, dtype) for dtype in ("f32", "bf16", "f16")), case)
    if case.split()[0] in RELEASED.split() and platform.machine() == "x86_64":
        for target in [], ["--target", "generic"]:
            assert digests(case, "f32", "--library", sys.argv[1], *target) == digests(case, "f32")
