"""From an FX graph to programs, whose results have the bits of `invariant()`.

A program is a list of kernel calls on planned buffers, which runs as one call from Python.

    graph --adoption, simplify--> graph --lowering--> graph that calls programs
                                           |
              rules (fused_ops, bundled_ops) --> builder --> description --programs--> function
                                           |
                       terms --mlir--> a kernel's text

`backend` does this for `torch.compile`, and `mc2._generate` for a whole step of a language model.
Tensors in memory are `views`, with `sizes` that may be formulas. Others stay terms, so that the op
that reads them computes them in its own kernel.
"""
