"""Tensor parallelism for whole models.

`plans` decides how each layer is split, and `parallelize` then cuts the parameters into `shards`
and turns their layers into `sharded_layers`.
"""
