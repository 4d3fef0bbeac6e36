"""The MC² ops of torch_npu, with its signatures and its meaning.

`hcom` is an `mc2.Communicator`, a process group, or the name of either. Unlike in mc2's own
ops, the bias and x3 of **every** rank count in a sum over ranks.
"""

from .._core import set_deterministic_level
from ._experts import (
    _npu_distribute_barrier,
    npu_alltoallv_gmm,
    npu_gmm_alltoallv,
    npu_moe_distribute_combine,
    npu_moe_distribute_dispatch,
)
from ._matmuls import (
    npu_all_gather_base_mm,
    npu_all_to_all_matmul,
    npu_matmul_all_to_all,
    npu_mm_all_reduce_base,
    npu_mm_reduce_scatter_base,
)

__all__ = [
    "_npu_distribute_barrier",
    "npu_all_gather_base_mm",
    "npu_all_to_all_matmul",
    "npu_alltoallv_gmm",
    "npu_gmm_alltoallv",
    "npu_matmul_all_to_all",
    "npu_mm_all_reduce_base",
    "npu_mm_reduce_scatter_base",
    "npu_moe_distribute_combine",
    "npu_moe_distribute_dispatch",
    "set_deterministic_level",
]
