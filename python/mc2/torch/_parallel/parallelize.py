"""Shards a model in place, as its plan says."""

import copy
import functools
import zlib
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import nn

from ..._collectives import all_gather, all_reduce
from ..._communicator import Communicator, handle_of
from ..._errors import InvalidArgumentError, InvalidTypeError, NotSupportedError
from .._autograd import sample_pass
from .._frozen import FLOATS, Model, forget, freeze, is_frozen
from .._overrides.invariant import run_invariantly, run_without_strict
from .bytecode import package_of
from .exposure import expose_shards
from .guards import with_same_inputs
from .holders import find_shards
from .lora import shard_adapters, watch_peft, without_peft_model
from .pairs import GatheringBlock, Pair
from .plans import STYLES, Plan, ShardingPlan, derive_plan, plan_by_names
from .sharded_layers import mix_in
from .survey import is_container, is_pretrained


def _require_floats_on_the_cpu(plan: Plan) -> None:
    for layer, cut in plan.cuts.items():
        for key in cut.shards:
            name, parameter = f"{plan.names[layer]}.{key}", layer.get_parameter(key)
            if not parameter.is_cpu:
                raise InvalidArgumentError(
                    f"{name} is on the device '{parameter.device}', but parallelize needs the CPU; "
                    "move the model afterwards"
                )
            if parameter.dtype not in FLOATS:
                raise InvalidTypeError(f"{name} is {parameter.dtype}, but must be f32, bf16 or f16")


def _sum_unless_gathered(comm: Communicator, gradient: torch.Tensor) -> torch.Tensor:
    return gradient if sample_pass.is_open() else all_reduce(gradient, comm)


def _sum_gradients_over_ranks(comm: Communicator, module: nn.Module, *others: object) -> None:
    """Runs again and again, since a load or a copy may bring new parameters."""
    for parameter in () if torch.compiler.is_compiling() else module.parameters(recurse=False):
        if parameter.requires_grad and not hasattr(parameter, "mc2_sum"):
            hook = parameter.register_hook(functools.partial(_sum_unless_gathered, comm))
            vars(parameter)["mc2_sum"] = hook


def _refuse_resizing(*arguments: Any, **named: Any) -> None:
    raise NotSupportedError("the embeddings are sharded; resize them before parallelize")


def _recompute_invariantly(forward: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Checkpointing runs a layer again in the backward pass, outside the model's forward."""
    if torch.compiler.is_compiling() or torch._C._current_graph_task_id() == -1:
        return forward(*arguments, **named)
    return run_invariantly(forward, *arguments, **named)


def _wrap(module: nn.Module, name: str, wrapper: Callable[..., Any]) -> None:
    """Hugging Face reads the signature."""
    method = getattr(module, name)
    setattr(module, name, functools.update_wrapper(functools.partial(wrapper, method), method))


def parallelize(
    model: Model, comm: Communicator, plan: Mapping[str, str] | None = None, *, strict: bool = True
) -> Model:
    """Shards the model in place. All ranks pass the same one, and then the same inputs.

    Each gets the bits that the whole model has under `invariant()`. The plan is derived from the
    model, unless one is given that maps names of layers, with `*` for any one part, to styles.
    `plan_of` tells what was done.
    """
    handle_of(comm)
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model is a {type(model).__name__}, but must be an nn.Module")
    if find_shards(model)[0]:
        raise InvalidArgumentError(f"this {type(model).__name__} is already sharded")
    if any(hasattr(each, "mc2_is_quantized") for each in model.modules()):
        raise InvalidArgumentError(
            f"this {type(model).__name__} is quantised; parallelize it first, and then quantize"
        )
    base = without_peft_model(model)
    chosen = choose_plan(base, comm, plan)
    for parameter, shard in chosen.shards().items():
        forget(parameter)
        shard.cut(parameter, comm.rank)
    adopt_shards(base, comm, chosen, strict)
    shard_adapters(model)
    return model


def plan_of(model: nn.Module) -> ShardingPlan:
    """The style of each of a sharded model's layers. Printed, it also says why one is whole."""
    for module in model.modules():
        if "mc2_plan" in vars(module):
            return copy.deepcopy(cast(ShardingPlan, vars(module)["mc2_plan"]))
    raise InvalidArgumentError(f"this {type(model).__name__} is not what parallelize has sharded")


def dissenters(value: int, comm: Communicator) -> list[int]:
    """The ranks that pass another value."""
    values = all_gather(torch.tensor([int(value)], device="cpu"), comm).tolist()
    return [rank for rank, each in enumerate(values) if each != value]


def choose_plan(
    model: nn.Module,
    comm: Communicator,
    styles: Mapping[str, str] | None,
) -> Plan:
    """All ranks raise if one does, and the communicator stays usable."""
    checksum = -1
    try:
        if styles is None:
            plan = derive_plan(model, comm.size, comm.rank)
        else:
            plan = plan_by_names(model, comm.size, comm.rank, styles)
        _require_floats_on_the_cpu(plan)
        cuts = [(plan.names[layer], cut.style, cut.shards) for layer, cut in plan.cuts.items()]
        checksum = zlib.crc32(repr(cuts).encode())
    finally:
        others = dissenters(checksum, comm)
    if others:
        raise InvalidArgumentError(
            f"rank {others[0]} would not shard the model as rank {comm.rank} would; all ranks must "
            "pass the same model, with the same hooks, and the same plan"
        )
    return plan


def _adapt_block(pair: Pair, plan: Plan, comm: Communicator) -> None:
    whole_attributes = []
    for parent in pair.parents:
        own = pair.attributes(parent, comm.rank)
        whole_attributes.append((parent, {name: vars(parent)[name] for name in own}))
        vars(parent).update(own)
    for_gradients = pair.has_side_input or bool(pair.shared and pair.draws_in_training)
    depth = len(plan.names[pair.block])
    shards = {plan.names[each][depth:].lstrip("."): pair.shard(each, 0) for each in pair.runs}
    gathering = functools.partial(GatheringBlock, pair.block, comm, shards, whole_attributes)
    if for_gradients or pair.draws_in_training:
        _wrap(pair.block, "forward", gathering(pair.draws_in_training, for_gradients))
    elif pair.shared:
        # A sum over the ranks would give a shared parameter's gradient other bits.
        vars(pair.block).setdefault("mc2_for_exact_gradients", []).append(gathering(False, True))
    for module in () if for_gradients else pair.shared:
        hook = functools.partial(_sum_gradients_over_ranks, comm)
        hook(module)
        module.register_forward_pre_hook(hook)
        module.register_load_state_dict_post_hook(hook)


def _entries(model: nn.Module, plan: Plan) -> set[nn.Module]:
    """What may be called on its own, as an encoder is, or a layer by checkpointing."""
    blocks = {each for module in plan.names if is_container(module) for each in module.children()}
    return {model} | {
        module
        for module in plan.names
        if module in blocks or is_pretrained(module) or package_of(type(module)) != "transformers"
        if not is_container(module) and module not in plan.cuts
        if any(each in plan.cuts for each in module.modules())
    }


def adopt_shards(model: nn.Module, comm: Communicator, plan: Plan, strict: bool) -> None:
    """For a model whose parameters are already cut."""
    vars(model)["mc2_plan"] = plan.describe()
    for layer, cut in plan.cuts.items():
        mix_in(layer, cut.mixin or STYLES[cut.style])
        vars(layer).update(cut.attributes, comm=comm, shards=cut.shards)
        if is_frozen(layer):
            freeze(layer)
    for pair in plan.pairs if comm.size > 1 else ():
        _adapt_block(pair, plan, comm)
    for layer in model.modules():
        if hasattr(layer, "gradient_checkpointing"):
            for part in layer.children():
                _wrap(part, "forward", _recompute_invariantly)
    for entry in _entries(model, plan):
        _wrap(entry, "forward", run_invariantly if strict else run_without_strict)
    for entry in {model, getattr(model, "base_model", model)} if comm.size > 1 else ():
        _wrap(entry, "forward", functools.partial(with_same_inputs, comm))
    expose_shards(model)
    if hasattr(model, "resize_token_embeddings"):
        _wrap(model, "resize_token_embeddings", _refuse_resizing)
    watch_peft()
