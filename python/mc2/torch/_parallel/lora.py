"""PEFT's LoRA on sharded layers. PEFT is never imported; its classes are known by their names.

An adapter is small, so all ranks keep all of it, and PEFT saves and loads it as usual. Each rank
multiplies by the part that matches its shard of the base layer.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..._collectives import broadcast
from ..._communicator import Communicator
from ..._errors import NotSupportedError
from .._autograd import custom_ops, sample_layers, sample_pass
from .._overrides.invariant import run_invariantly
from .._overrides.routes import autocast
from .exact_gradients import column_form
from .holders import ShardHolder, find_shards
from .saving import gather_for_saving
from .sharded_layers import (
    ColumnParallel,
    GatheringColumnParallel,
    RowParallel,
    ShardedLayer,
    mix_in,
)
from .shards import Shard

_ADD_BEFORE = "add the adapter before parallelize"


def _own(whole: Tensor, shard: Shard, comm: Communicator) -> Tensor:
    if whole.requires_grad and torch.is_grad_enabled():
        whole = custom_ops.sum_gradient(whole, comm.name)
    return shard.take(whole, comm.rank)


class _Part(nn.Module):
    """A part of an adapter that sees only this rank's columns of the activations."""

    comm: Communicator
    columns: Shard
    idle_columns: int

    def own(self, whole: Tensor, dim: int) -> Tensor:
        return _own(whole, self.columns.along(dim), self.comm)


class _ColumnsOfB(_Part):
    weight: nn.Parameter
    bias: nn.Parameter | None

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.own(self.bias, 0)
        x, w, bias = autocast(x, self.own(self.weight, 0).t(), bias)
        if sample_pass.differentiates(x, w, bias) and x.dtype is w.dtype:
            y = sample_layers.linear(x, w, bias, column_form(self.columns, self.comm, False))
        else:
            y = custom_ops.matmul(x, w, bias, None, self.comm.name)
        return functional.pad(y, (0, self.idle_columns)) if self.idle_columns else y


class _RowsOfA(_Part):
    weight: nn.Parameter

    def forward(self, x: Tensor) -> Tensor:
        w = self.own(self.weight, 1).t()
        y: Tensor = custom_ops.matmul_all_reduce(
            *autocast(x[..., : w.shape[0]], w), None, None, self.comm.name
        )
        return y


class _DropoutOfColumns(_Part):
    """It draws for all columns, so that the ranks' random numbers stay in step."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        ones = x.new_ones((*x.shape[:-1], self.columns.total))
        factors = self.own(super().forward(ones), x.ndim - 1)
        return x[..., : factors.shape[-1]] * factors


class _ShardedLora(nn.Module):
    """It is mixed into PEFT's layer, and so overrides PEFT's methods."""

    base_layer: ShardedLayer

    def _get_in_out_features(self, base: Any) -> tuple[int, int]:
        shape = list(base.weight.shape)
        shape[base.shards["weight"].dim] = base.shards["weight"].total
        return (shape[1], shape[0]) if isinstance(base, nn.Linear) else (shape[0], shape[1])

    def resolve_lora_variant(self, *arguments: Any, **named: Any) -> None:
        if variant := super().resolve_lora_variant(*arguments, **named):  # type: ignore[misc]
            _refuse(f"the variant {type(variant).__name__}")

    def update_layer(self, name: str, *arguments: Any, **named: Any) -> None:
        _require_plain_start(named)
        super().update_layer(name, *arguments, **named)  # type: ignore[misc]
        _shard_adapter(self, name)

    def get_delta_weight(self, adapter: str) -> Tensor:
        whole = run_invariantly(super().get_delta_weight, adapter)  # type: ignore[misc]
        return self.base_layer.shards["weight"].take(whole, self.base_layer.comm.rank)

    def merge(self, *arguments: Any, **named: Any) -> None:
        if "bias" in self.base_layer.shards and any(vars(self)["lora_bias"].values()):
            _refuse("merging an adapter with lora_bias", "merge before parallelize")
        super().merge(*arguments, **named)  # type: ignore[misc]

    def _mixed_batch_forward(
        self, x: Tensor, *arguments: Any, adapter_names: list[str], **named: Any
    ) -> Tensor:
        """PEFT goes through a set of the names, whose order differs between processes."""
        forward = super()._mixed_batch_forward  # type: ignore[misc]
        order, parts = [], []
        for name in sorted(set(adapter_names)):
            rows = [row for row, each in enumerate(adapter_names) if each == name]
            order += rows
            parts.append(forward(x[rows], *arguments, adapter_names=[name] * len(rows), **named))
        return torch.cat(parts)[torch.tensor(order).argsort()]


class _LoraOnExperts(nn.Module):
    """It is mixed into PEFT's ParamWrapper, which adds to the weights of all experts at once."""

    parameter_name: str
    _param_ndim: int
    get_base_layer: Callable[[], ShardHolder]

    def _own(self, whole: Tensor) -> Tensor:
        experts = self.get_base_layer()
        return _own(whole, experts.shards[self.parameter_name], experts.comm)

    def _get_in_out_features(self, base: Any) -> Any:
        features = super()._get_in_out_features(base)  # type: ignore[misc]
        if self._param_ndim != 3:
            _refuse(f"an adapter for the experts' {self.parameter_name}", _ADD_BEFORE)
        self.num_experts = self.get_base_layer().shards[self.parameter_name].total
        return features

    def update_layer(self, name: str, *arguments: Any, **named: Any) -> None:
        _require_plain_start(named)
        super().update_layer(name, *arguments, **named)  # type: ignore[misc]
        _start_from_rank_zero(self, name, self.get_base_layer().comm)

    def get_delta_factors(self, adapter_name: str) -> tuple[Tensor, Tensor, float]:
        left, right, scale = super().get_delta_factors(adapter_name)  # type: ignore[misc]
        return self._own(left), self._own(right), scale

    def get_delta_weight(self, *arguments: Any, **named: Any) -> Tensor:
        return self._own(run_invariantly(super().get_delta_weight, *arguments, **named))  # type: ignore[misc]


class _CopiesOfShards(nn.Module):
    """It is mixed into PEFT's wrapper for `modules_to_save`, whose copies are sharded too."""

    def update(self, adapter_name: str, tied_module: Any = None, **named: Any) -> None:
        if tied_module is not None:
            _refuse("ensure_weight_tying", _ADD_BEFORE)
        super().update(adapter_name, **named)  # type: ignore[misc]


def _refuse(what: str, cure: str = "only plain LoRA does") -> None:
    raise NotSupportedError(f"{what} does not work on a sharded layer; {cure}")


def _require_plain_start(named: dict[str, Any]) -> None:
    start = getattr(named.get("config"), "init_lora_weights", named.get("init_lora_weights", True))
    if start not in (True, False, "gaussian", "orthogonal"):
        _refuse(f"init_lora_weights={start!r}, which reads the whole weight,", _ADD_BEFORE)


def _start_from_rank_zero(layer: nn.Module, name: str, comm: Communicator) -> None:
    """Ranks with different seeds have drawn different adapters."""
    for path, parameter in layer.named_parameters() if comm.size > 1 else ():
        if path.split(".")[1] == name and path.startswith("lora_") and not parameter.is_meta:
            parameter.data.copy_(broadcast(parameter.data, comm))


def _shard_adapter(layer: Any, name: str) -> None:
    base = layer.base_layer
    _start_from_rank_zero(layer, name, base.comm)
    parts: list[tuple[nn.Module, type[_Part]]] = []
    if isinstance(base, RowParallel):
        parts.append((layer.lora_A[name], _RowsOfA))
        if isinstance(layer.lora_dropout[name], nn.Dropout):
            parts.append((layer.lora_dropout[name], _DropoutOfColumns))
    elif isinstance(base, ColumnParallel) and not isinstance(base, GatheringColumnParallel):
        parts.append((layer.lora_B[name], _ColumnsOfB))
    for part, style in parts:
        mix_in(part, style)
        idle_columns = getattr(base, "idle_columns", 0)
        vars(part).update(comm=base.comm, columns=base.shards["weight"], idle_columns=idle_columns)


def _is_of_peft(module: object) -> bool:
    return type(module).__module__.startswith("peft.")


def is_lora(layer: object) -> bool:
    kind = type(layer)
    return kind.__module__ == "peft.tuners.lora.layer" and kind.__name__ in ("Linear", "Embedding")


def base_of(layer: Any) -> Any:
    """The layer that LoRA adapts, or else the layer itself."""
    if not is_lora(layer):
        return layer
    for variant in layer.lora_variant.values():
        _refuse(f"the variant {type(variant).__name__}")
    return layer.base_layer


def without_peft_model(model: Any) -> Any:
    """LoRA's layers are within the base model, which PEFT's own model only calls."""
    if not (_is_of_peft(model) and hasattr(model, "get_base_model")):
        return model
    for config in model.peft_config.values():
        if config.peft_type != "LORA":
            _refuse(f"PEFT's {type(config).__name__}")
    return model.get_base_model()


def shard_adapters(model: nn.Module) -> None:
    """For those that are already there, once their base layers are sharded."""
    layer: Any
    for layer in list(model.modules()):
        if is_lora(layer) and isinstance(layer.base_layer, ShardedLayer):
            mix_in(layer, _ShardedLora)
            for name in layer.r:
                _shard_adapter(layer, name)
    if _is_of_peft(model):
        gather_for_saving(model)


def _adopt(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if child is None or not _is_of_peft(parent):
        return
    kind, is_layer = type(parent).__name__, isinstance(child, ShardedLayer)
    if name == "base_layer" and isinstance(child, ShardHolder | _LoraOnExperts):
        if is_lora(parent):
            mix_in(parent, _ShardedLora)
        elif kind == "ParamWrapper" and not is_layer:
            mix_in(parent, _LoraOnExperts)
            type(parent).__name__ = kind  # PEFT nests these layers only under that name.
        else:
            _refuse(f"{type(parent).__module__}.{kind}")
    elif name == "original_module" and find_shards(child)[0]:
        if kind != "ModulesToSaveWrapper" or not is_layer:
            _refuse(f"PEFT's {kind} around a {type(child).__name__}", _ADD_BEFORE)
        mix_in(parent, _CopiesOfShards)
    elif name == "base_model" and find_shards(child)[0]:
        gather_for_saving(parent)


@functools.cache
def watch_peft() -> None:
    """Each of PEFT's layers adopts its base layer before it makes an adapter."""
    nn.modules.module.register_module_module_registration_hook(_adopt)
