"""The table of known answers in docs/reference/numerics.md, and the operands of its rows."""

import re
from pathlib import Path

import numpy as np
from contract import matmul, rounded, sample, tensor_cores, tree
from tensors import TYPES

NUMERICS = (Path(__file__).parents[2] / "docs/reference/numerics.md").read_text()
_ROW = r"^\| (.*) \| `(\w{16})` \| `(\w{16})` \| `(\w{16})` \|$"
# The digest of each case, by type.
ANSWERS = {
    case: dict(zip(TYPES, digests, strict=True))
    for case, *digests in re.findall(_ROW, NUMERICS, re.M)
}
assert len(ANSWERS) == 10, ANSWERS
TENSOR_CORE_ANSWERS = {
    case: dict(zip(TYPES[1:], digests, strict=True))
    for case, *digests in re.findall(r"^\| ([^|]*) \| `(\w{16})` \| `(\w{16})` \|$", NUMERICS, re.M)
}
assert len(TENSOR_CORE_ANSWERS) == 5, TENSOR_CORE_ANSWERS


def problem_for(case, dtype):
    """The op of a case, and its whole operands."""
    sizes = [int(size) for size in re.findall(r"\d+", case)]
    if "ranks" in case:
        return "all_reduce", {"x": np.stack([sample(rank + 1, dtype, 1000) for rank in range(5)])}
    if "`sum`" in case:
        return "sum", {"x": sample(1, dtype, *sizes)}
    if "norm" in case:
        return "rms_norm", {"x": sample(1, dtype, *sizes[:2]), "gamma": sample(2, dtype, sizes[1])}
    m, k, n = sizes or (5, 576, 70)
    given = {"x": sample(1, dtype, m, k), "w": sample(2, dtype, k, n)}
    if "bias" in case:
        given |= {"bias": sample(3, dtype, n), "residual": sample(4, dtype, m, n)}
    on_tensor_cores = "tensor cores" in case
    if "negated" in case:
        order = tensor_cores(dtype) if on_tensor_cores else tree
        given["residual"] = -rounded(matmul(**given, order=order), dtype)
    return "tensor_core_matmul" if on_tensor_cores else "matmul", given
