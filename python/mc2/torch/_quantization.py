"""Turns a model's linear layers and embeddings into ones with int8 or int4 weights."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._communicator import failing_together
from .._errors import InvalidArgumentError, InvalidTypeError, NotSupportedError
from .._splits import as_slices, even_split
from ._autograd import custom_ops
from ._blocks import BITS, COLUMNS, dequantize_rows, quantize_rows
from ._frozen import FLOATS, Model, is_linear, unfreeze
from ._overrides.routes import autocast
from ._parallel import sharded_layers
from ._parallel.deferred import Deferred
from ._parallel.holders import ShardHolder, find_shards

Blocks = tuple[Tensor, Tensor]


class _Quantized(nn.Module):
    """These classes are mixed into a layer's own, so that it keeps its name and its hooks."""

    mc2_is_quantized = True
    codes: Tensor
    scales: Tensor
    #: It has no element, and follows the model's type.
    like: Tensor
    #: The N x K of the weights that this rank holds.
    sizes: tuple[int, int]
    is_transposed = True

    __repr__ = nn.Module.__repr__

    def extra_repr(self) -> str:
        return f"{self.sizes[0]}x{self.sizes[1]}, int{self.codes.shape[-1] // 64}"

    def _rows(self, rows: Tensor) -> Tensor:
        return dequantize_rows(self.codes, self.scales, rows, self.sizes[1]).to(self.like.dtype)

    @property
    def weight(self) -> Tensor:
        """Models ask it for its type. Code that computes with it gets dequantised weights."""
        like = torch.empty(self.sizes, dtype=self.like.dtype, device="meta")
        whole = Deferred(like, lambda start, stop: self._rows(torch.arange(start, stop)), True)
        return whole if self.is_transposed else whole.t()

    def _apply(self, *arguments: Any, **named: Any) -> Self:
        """A change of the model's type must not round the scales."""
        scales = self.scales
        super()._apply(*arguments, **named)  # type: ignore[no-untyped-call]
        self.scales = scales
        return self

    def _save_to_state_dict(self, *arguments: Any) -> NoReturn:
        raise NotSupportedError(
            "a quantised model has no state dict; keep the checkpoint, and quantize after loading"
        )


class _QuantizedLinear(_Quantized):
    bias: Tensor | None
    #: On several ranks, how many columns of x or of the result each has, if they are gathered.
    input_columns: list[int] | None = None
    output_columns: list[int] | None = None
    #: The part of a whole bias that belongs to this rank's columns.
    own_bias = slice(None)
    idle_columns: int
    comm: Any

    def forward(self, x: Tensor) -> Tensor:
        rows, terms = self.sizes
        x, bias = autocast(x, self.bias)
        if self.input_columns:
            own = x[..., : self.input_columns[self.comm.rank]]  # It may have idle columns.
            x = custom_ops.gather_columns(own, self.input_columns, self.comm.name)
        if x.shape[-1] != terms:
            raise InvalidArgumentError(f"x has {x.shape[-1]} columns, but the layer takes {terms}")
        if bias is not None:
            bias = bias[self.own_bias]
            bias = functional.pad(bias, (0, -rows % COLUMNS)) if rows % COLUMNS else bias
            bias = bias.view(self.codes.shape[0], COLUMNS)
        y: Tensor = custom_ops.block_matmul(x, self.codes, self.scales, bias)
        if rows % COLUMNS:
            y = y[..., :rows].contiguous()
        if self.output_columns:
            y = custom_ops.gather_columns(y, self.output_columns, self.comm.name)
        return functional.pad(y, (0, self.idle_columns)) if self.idle_columns else y


class _QuantizedEmbedding(_Quantized):
    def look_up(self, indices: Tensor, padding: int | None = None) -> Tensor:
        # The last panel's spare rows, and those counted from the end, must be out of range too.
        is_outside = (indices < 0) | (indices >= self.sizes[0])
        rows = indices.masked_fill(is_outside, len(self.codes) * COLUMNS)
        return self._rows(rows.flatten()).reshape(*indices.shape, self.sizes[1])


class _LookUp(nn.Embedding):
    """A subclass, such as a scaled embedding, reaches this through `super()`."""

    look_up: Callable[[Tensor], Tensor]

    def forward(self, input: Tensor) -> Tensor:
        return self.look_up(input)


@functools.cache
def _quantized_class(kind: type[nn.Module]) -> type[nn.Module]:
    bases: tuple[type, ...] = (_QuantizedLinear, kind)
    if issubclass(kind, nn.Embedding):
        bases = (_QuantizedEmbedding, *[kind] * (kind is not nn.Embedding), _LookUp)
    return type(f"Quantized{kind.__name__}", bases, {"__module__": __name__})


def _can_quantize(layer: nn.Module) -> bool:
    """The answer is the same for a layer and for its shards."""
    weight = layer._parameters.get("weight")
    if weight is None or weight.dtype not in FLOATS or not weight.is_cpu:
        return False
    wrapper = getattr(vars(layer).get("forward"), "func", vars(layer).get("forward"))
    if wrapper is not None and not wrapper.__module__.startswith("mc2."):
        return False
    if isinstance(layer, nn.Embedding):
        return layer.max_norm is None
    own = next(each for each in type(layer).__mro__ if not issubclass(each, ShardHolder))
    is_plain = own.forward is nn.Linear.forward or own.__name__ in ("Conv1D", "FalconLinear")  # type: ignore[attr-defined]
    return is_plain and is_linear(layer) is not None


def _own_weights(layer: Any) -> tuple[Tensor, dict[str, Any]]:
    """Returns the N x K matrix that this rank is to hold, and the layer's new attributes."""
    is_transposed = is_linear(layer) is not False
    weights = layer.weight.detach() if is_transposed else layer.weight.detach().t()
    attributes = {"is_transposed": is_transposed, "idle_columns": getattr(layer, "idle_columns", 0)}
    if not isinstance(layer, sharded_layers.ShardedLayer) or layer.comm.size == 1:
        return weights, attributes
    comm, sizes = layer.comm, list(layer.shards["weight"].sizes)
    if isinstance(layer, sharded_layers.RowParallel):
        # A block must lie on one rank, so the layer trades its run of K for columns.
        panels = even_split(-(-len(weights) // COLUMNS), comm.size)
        runs = as_slices([COLUMNS * each for each in panels])
        columns = [len(range(len(weights))[each]) for each in runs]
        weights = custom_ops.gather_columns(weights, sizes, comm.name)[runs[comm.rank]]
        attributes |= {"input_columns": sizes, "output_columns": columns}
        attributes["own_bias"] = runs[comm.rank]
    elif isinstance(layer, sharded_layers.GatheringColumnParallel):
        attributes["output_columns"] = sizes
        if "bias" not in layer.shards:
            attributes["own_bias"] = as_slices(sizes)[comm.rank]
    return weights, attributes


def _quantize_matrix(weights: Tensor, bits: int, name: str) -> Blocks:
    rows, terms = weights.shape
    if isinstance(weights, Deferred) and weights.is_divisible:
        return quantize_rows(weights.read, rows, terms, bits, name)
    whole = weights.load() if isinstance(weights, Deferred) else weights
    return quantize_rows(lambda start, stop: whole[start:stop], rows, terms, bits, name)


def _convert(layer: Any, blocks: Blocks, attributes: dict[str, Any]) -> None:
    like = torch.empty(0, dtype=layer.weight.dtype, device="cpu")
    del unfreeze(layer).weight
    layer.__class__ = _quantized_class(layer.__class__)
    vars(layer).update(attributes)
    vars(layer).pop("forward", None)  # `parallelize` wraps the old one, for backward passes.
    for name, tensor in zip(("codes", "scales", "like"), (*blocks, like), strict=True):
        layer.register_buffer(name, tensor, persistent=False)


def quantize(model: Model, weights: str) -> Model:
    """Rounds the weights of linear layers and embeddings to "int8" or "int4", in place.

    The output embedding always gets int8. A sharded model gets the bits of the whole one.
    """
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model is a {type(model).__name__}, but must be an nn.Module")
    if weights not in BITS:
        raise InvalidArgumentError(f"weights is {weights!r}, but must be 'int8' or 'int4'")
    if any(isinstance(each, _Quantized) for each in model.modules()):
        raise InvalidArgumentError(f"this {type(model).__name__} is already quantised")
    layers = {name: layer for name, layer in model.named_modules() if _can_quantize(layer)}
    head = getattr(model, "get_output_embeddings", lambda: None)()
    comm, _ = find_shards(model)
    blocks: dict[Tensor, Blocks] = {}
    changes = []
    # No layer changes before all have been quantised, so an error leaves the model as it was.
    with torch.no_grad(), failing_together(comm) if comm else contextlib.nullcontext():
        for name, layer in layers.items():
            matrix, attributes = _own_weights(layer)
            if layer.weight not in blocks:
                bits = 8 if layer.weight is getattr(head, "weight", None) else BITS[weights]
                blocks[layer.weight] = _quantize_matrix(matrix, bits, name or "the layer")
            changes.append((layer, blocks[layer.weight], attributes | {"sizes": (*matrix.shape,)}))
    for change in changes:
        _convert(*change)
    if left := [name for name, each in model.named_parameters() if each.ndim > 1]:
        warnings.warn(
            f"{len(left)} weights, such as {left[0]}, belong to no plain linear layer or "
            "embedding, and stay floats",
            stacklevel=2,
        )
    return model
