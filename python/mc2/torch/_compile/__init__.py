"""The backend "mc2" of `torch.compile`, whose results have the bits of `invariant()`.

`backend` runs the passes over an FX graph: it fuses collectives with their matmuls, groups nodes
into `regions`, and has `lowering` replace each by a kernel that the JIT compiles from its `mlir`.
"""
