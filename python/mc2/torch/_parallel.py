"""Tensor parallelism for whole models."""

import functools
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from .._collectives import all_reduce
from .._communicator import Communicator, handle_of
from .._errors import InvalidArgumentError, InvalidTypeError, NotSupportedError
from ._frozen import FLOATS, Model, forget, freeze, is_frozen
from ._invariant import run_invariantly
from ._plans import Plan, plan_by_names, plan_language_model
from ._sharded_layers import ShardedLayer
from ._shards import Shard


def _collect_shards(model: nn.Module, plan: Plan) -> dict[nn.Parameter, Shard]:
    """Checks that each parameter can be cut, and in one way for all that share it."""
    by_layer = {cut.layer: cut.shards for cut in plan.cuts}
    shards: dict[nn.Parameter, tuple[str, Shard | None]] = {}
    for layer, prefix in plan.names.items():
        for name, parameter in layer.named_parameters(prefix, recurse=False):
            shard = by_layer.get(layer, {}).get(name.rpartition(".")[2])
            first_name, first_shard = shards.setdefault(parameter, (name, shard))
            if first_shard != shard:
                raise NotSupportedError(
                    f"cannot shard a {type(model).__name__}: {name} is tied to {first_name}, "
                    "but they would be split differently"
                )
            if shard and not parameter.is_cpu:
                raise InvalidArgumentError(
                    f"{name} is on the device '{parameter.device}', but mc2 runs on the CPU"
                )
            if shard and parameter.dtype not in FLOATS:
                raise InvalidTypeError(f"{name} is {parameter.dtype}, but must be f32, bf16 or f16")
    return {parameter: shard for parameter, (_, shard) in shards.items() if shard}


def _sum_gradient_over_ranks(parameter: nn.Parameter, comm: Communicator) -> None:
    was_trained = parameter.requires_grad
    if not parameter.is_inference():
        parameter.requires_grad_().register_hook(functools.partial(all_reduce, comm=comm))
        parameter.requires_grad_(was_trained)


def parallelize(model: Model, comm: Communicator, plan: Mapping[str, str] | None = None) -> Model:
    """Shards the model in place. All ranks pass the same one, and then the same inputs.

    Each gets the bits that the whole model has under `invariant()`. Hugging Face's Llama family
    and GPT-2 need no plan. A plan maps names of linear layers, with `*` for any one part, to
    "colwise", "rowwise" or "colwise_gather_output".
    """
    handle_of(comm)
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model is a {type(model).__name__}, but must be an nn.Module")
    if any(isinstance(layer, ShardedLayer) for layer in model.modules()):
        raise InvalidArgumentError(f"this {type(model).__name__} is already sharded")
    chosen = Plan(comm.size, comm.rank, {layer: name for name, layer in model.named_modules()})
    if plan is None:
        plan_language_model(chosen, model)
    else:
        plan_by_names(chosen, plan)

    for parameter, shard in _collect_shards(model, chosen).items():
        forget(parameter)
        shard.cut(parameter, comm.rank)
    for cut in chosen.cuts:
        cut.layer.__class__ = cut.style
        vars(cut.layer).update(cut.attributes, comm=comm, shards=cut.shards)
        if is_frozen(cut.layer):
            freeze(cut.layer)
    for module, attributes in chosen.updates:
        vars(module).update(attributes)
    for parameter in chosen.shared_by_heads:
        _sum_gradient_over_ranks(parameter, comm)
    entries: set[Any] = {model, getattr(model, "base_model", model)}
    for entry in entries:
        # Hugging Face reads its signature.
        wrapper = functools.partial(run_invariantly, entry.forward)
        entry.forward = functools.update_wrapper(wrapper, entry.forward)
    return model


def full_state_dict(model: nn.Module) -> dict[str, Tensor]:
    """The state of the unsharded model, on every rank. All ranks must call this."""
    state = model.state_dict()
    gathered: dict[nn.Parameter, Tensor] = {}
    for prefix, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, ShardedLayer):
            for name, shard in layer.shards.items():
                parameter = layer.get_parameter(name)
                if parameter not in gathered:
                    gathered[parameter] = shard.gather(parameter, layer.comm)
                state[f"{prefix}.{name}".removeprefix(".")] = gathered[parameter]
    return state
