"""Our ops as PyTorch's custom ops, which autograd differentiates and Dynamo traces.

`custom_ops` has those with a gradient, and `without_gradient` runs all others.
"""
