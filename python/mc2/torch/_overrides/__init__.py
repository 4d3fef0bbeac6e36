"""`invariant()`, which puts our kernels in the place of PyTorch's in its dispatcher.

`matmuls`, `reductions` and `pointwise` fill the table in `kernels`, `routes` has the composite ops,
and `safe_ops` lists what strict mode lets pass.
"""
