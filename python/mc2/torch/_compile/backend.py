"""The entry point that `torch.compile` calls, and the order of our passes."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func  # type: ignore[attr-defined]
from torch.fx import GraphModule, Node
from torch.utils import _pytree

from ..._errors import InvalidArgumentError, NotSupportedError
from .._autograd import custom_ops
from .._order import require_default_order
from .._overrides import safe_ops
from .._overrides.dtensor.layer import dtensor_layer
from .._overrides.invariant import run_invariantly, run_without_strict
from .._overrides.kernels import KERNELS
from .adoption import DECOMPOSITIONS, adopt_our_ops, take_our_routes
from .fuse_collectives import fuse_collectives
from .lowering import lower
from .programs import link
from .simplify import (
    call_directly,
    drop_repeated_views,
    shorten_conversions,
    update_caches_in_place,
)
from .whole_ops import interpolation_kept_whole

aten = torch.ops.aten
_COVERED = {op.overloadpacket for op in KERNELS}
_EXACT_IN_ONE_TYPE = (aten.add, aten.sub, aten.mul, aten.div, aten.reciprocal, aten.abs)
_FAST_PATHS = (aten._native_multi_head_attention, aten._transformer_encoder_layer_fwd)


def _needs_our_kernels(node: Node) -> bool:
    op = node.target
    if isinstance(op, torch._ops.HigherOrderOperator):
        return True
    if not isinstance(op, torch._ops.OpOverload):
        return False
    values = _pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    types = {each.dtype for each in values if isinstance(each, Tensor)}
    if not any(each.is_floating_point or each.is_complex for each in types):
        return op.overloadpacket is aten.sort
    if op.overloadpacket in _EXACT_IN_ONE_TYPE:
        is_exact = len(types) == 1 and types.pop().is_floating_point
    else:
        is_exact = safe_ops.moves_or_is_exact(op) and op.overloadpacket not in _COVERED
    return not is_exact or safe_ops.has_unsafe_form(op, node.args, node.kwargs)


def _in_default_order(run: Callable[..., Any], *arguments: Any) -> Any:
    """Dynamo does not trace a graph again when the order changes."""
    require_default_order("a compiled model")
    return run(*arguments)


def _compile_forward(module: GraphModule, examples: Sequence[Any], *, strict: bool) -> Any:
    shorten_conversions(module.graph)
    adopt_our_ops(module.graph)
    fuse_collectives(module.graph)
    update_caches_in_place(module.graph)
    graph = module.graph = lower(module.graph, link)
    drop_repeated_views(graph)
    for node in graph.nodes:
        if node.op == "call_function":
            node.target = custom_ops.IMPLEMENTATIONS.get(node.target, node.target)
    needs_our_kernels = any(map(_needs_our_kernels, graph.nodes))
    call_directly(graph)
    module.recompile()
    run = module.forward
    if any(getattr(node.target, "overloadpacket", None) in _FAST_PATHS for node in graph.nodes):
        warnings.warn(
            "nn.MultiheadAttention took a path with arithmetic of its own, which is not "
            "invariant; call the compiled model inside mc2.torch.invariant()",
            stacklevel=1,
        )
    if needs_our_kernels:
        run = functools.partial(run_invariantly if strict else run_without_strict, run)
    return make_boxed_func(functools.partial(_in_default_order, run))


def backend(module: GraphModule, examples: Sequence[Any], **settings: Any) -> Any:
    options = settings.get("options") or {}
    if settings.keys() - {"options"} or options.keys() - {"strict"}:
        raise InvalidArgumentError(
            f"the backend 'mc2' has no modes or options except 'strict', but got {settings}"
        )
    values = _pytree.tree_leaves([node.meta.get("example_value") for node in module.graph.nodes])
    if any(isinstance(each, Tensor) and each.is_cuda for each in (*examples, *values)):
        raise NotSupportedError(
            "the backend 'mc2' of torch.compile does not take CUDA tensors; run the model as it "
            "is inside mc2.torch.invariant()"
        )
    require_default_order("a compiled model")
    take_our_routes(module)
    compile_graph = aot_autograd(
        fw_compiler=functools.partial(_compile_forward, strict=options.get("strict", True)),
        # Gradients are not promised to be invariant.
        bw_compiler=lambda backward, examples: make_boxed_func(backward.forward),
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )
    # DTensors are taken apart now, so their sums must be ours even outside `invariant()`.
    dtensor_layer.acquire()
    try:
        with interpolation_kept_whole():
            return compile_graph(module, examples)
    finally:
        dtensor_layer.release()
