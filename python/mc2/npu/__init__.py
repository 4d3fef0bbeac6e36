"""The MC² ops of torch_npu, with its signatures and its meaning.

`hcom` is an `mc2.Communicator`, a process group, or the name of either. Unlike in mc2's own
ops, the bias and x3 of **every** rank count in a sum over ranks.
"""

from .._core import set_deterministic_level
from ._exchanges import (
    npu_alltoallv_gmm,
    npu_alltoallv_quant_gmm,
    npu_gmm_alltoallv,
    npu_quant_gmm_alltoallv,
)
from ._experts import (
    _npu_distribute_barrier,
    npu_moe_distribute_combine,
    npu_moe_distribute_combine_add_rms_norm,
    npu_moe_distribute_combine_v2,
    npu_moe_distribute_dispatch,
    npu_moe_distribute_dispatch_v2,
    npu_moe_update_expert,
)
from ._grouped import npu_grouped_matmul
from ._matmuls import (
    npu_all_gather_base_mm,
    npu_all_gather_quant_mm,
    npu_all_to_all_matmul,
    npu_all_to_all_quant_matmul,
    npu_matmul_all_to_all,
    npu_mm_all_reduce_base,
    npu_mm_reduce_scatter_base,
    npu_quant_matmul_all_to_all,
    npu_quant_mm_reduce_scatter,
)
from ._packing import npu_convert_weight_to_int4pack, npu_trans_quant_param

__all__ = [
    "_npu_distribute_barrier",
    "npu_all_gather_base_mm",
    "npu_all_gather_quant_mm",
    "npu_all_to_all_matmul",
    "npu_all_to_all_quant_matmul",
    "npu_alltoallv_gmm",
    "npu_alltoallv_quant_gmm",
    "npu_convert_weight_to_int4pack",
    "npu_gmm_alltoallv",
    "npu_grouped_matmul",
    "npu_matmul_all_to_all",
    "npu_mm_all_reduce_base",
    "npu_mm_reduce_scatter_base",
    "npu_moe_distribute_combine",
    "npu_moe_distribute_combine_add_rms_norm",
    "npu_moe_distribute_combine_v2",
    "npu_moe_distribute_dispatch",
    "npu_moe_distribute_dispatch_v2",
    "npu_moe_update_expert",
    "npu_quant_gmm_alltoallv",
    "npu_quant_matmul_all_to_all",
    "npu_quant_mm_reduce_scatter",
    "npu_trans_quant_param",
    "set_deterministic_level",
]
