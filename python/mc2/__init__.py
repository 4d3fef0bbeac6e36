"""Matmuls and collectives with the same bits for any batch, thread count, rank count and CPU.

The ops take NumPy arrays, PyTorch tensors or anything with DLPack, and return the same kind.
`mc2.torch` makes whole models invariant, and `mc2.npu` has torch_npu's spellings.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _core
from ._collectives import all_gather, all_reduce, broadcast, reduce_scatter
from ._communicator import Communicator
from ._core import Packed, get_deterministic_level, set_deterministic_level
from ._errors import (
    AbortedError,
    CompileError,
    Error,
    InvalidArgumentError,
    InvalidTypeError,
    LinkFailedError,
    NotInvariantError,
    NotSupportedError,
    OutOfMemoryError,
    PeerFailedError,
    SystemCallError,
    TimeoutError,
)
from ._experts import (
    all_to_all_v_grouped_matmul,
    distribute_barrier,
    grouped_matmul,
    grouped_matmul_all_to_all_v,
    moe_distribute_combine,
    moe_distribute_dispatch,
)
from ._int8 import QuantizedTokens, quantize_tokens
from ._jit import jit
from ._layers import (
    attention,
    cos,
    erf,
    exp,
    expm1,
    gelu,
    gelu_tanh,
    layer_norm,
    log,
    log1p,
    log2,
    log_softmax,
    mean,
    paged_attention,
    pow,
    rms_norm,
    rotary_embedding,
    rsqrt,
    sample,
    sigmoid,
    silu,
    sin,
    softmax,
    softplus,
    sqrt,
    sum,
    tanh,
)
from ._library import Library, Op, load
from ._matmuls import (
    all_gather_matmul,
    all_to_all_matmul,
    batch_matmul,
    inplace_matmul_all_reduce_add_rms_norm,
    matmul,
    matmul_all_reduce,
    matmul_all_reduce_add_rms_norm,
    matmul_all_to_all,
    matmul_reduce_scatter,
    pack,
    sequence_matmul,
)
from ._quantized import QuantizedWeights, quantize
from ._spawn import spawn
from ._splits import split

__version__ = _core.version
__all__ = [
    "AbortedError",
    "Communicator",
    "CompileError",
    "Error",
    "InvalidArgumentError",
    "InvalidTypeError",
    "Library",
    "LinkFailedError",
    "NotInvariantError",
    "NotSupportedError",
    "Op",
    "OutOfMemoryError",
    "Packed",
    "PeerFailedError",
    "QuantizedTokens",
    "QuantizedWeights",
    "SystemCallError",
    "TimeoutError",
    "all_gather",
    "all_gather_matmul",
    "all_reduce",
    "all_to_all_matmul",
    "all_to_all_v_grouped_matmul",
    "attention",
    "batch_matmul",
    "broadcast",
    "cos",
    "distribute_barrier",
    "erf",
    "exp",
    "expm1",
    "gelu",
    "gelu_tanh",
    "get_deterministic_level",
    "grouped_matmul",
    "grouped_matmul_all_to_all_v",
    "inplace_matmul_all_reduce_add_rms_norm",
    "jit",
    "layer_norm",
    "load",
    "log",
    "log1p",
    "log2",
    "log_softmax",
    "matmul",
    "matmul_all_reduce",
    "matmul_all_reduce_add_rms_norm",
    "matmul_all_to_all",
    "matmul_reduce_scatter",
    "mean",
    "moe_distribute_combine",
    "moe_distribute_dispatch",
    "pack",
    "paged_attention",
    "pow",
    "quantize",
    "quantize_tokens",
    "reduce_scatter",
    "rms_norm",
    "rotary_embedding",
    "rsqrt",
    "sample",
    "sequence_matmul",
    "set_deterministic_level",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "spawn",
    "split",
    "sqrt",
    "sum",
    "tanh",
]

if TYPE_CHECKING:
    from . import npu as npu
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        # PyTorch is optional, and takes seconds to import.
        if name in ("npu", "torch"):
            return importlib.import_module(f"mc2.{name}")
        raise AttributeError(f"module 'mc2' has no attribute {name!r}")
