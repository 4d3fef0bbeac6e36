"""What linear layers and embeddings become on several ranks."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from .._autograd import custom_ops, sample_layers, sample_pass
from .._overrides.routes import autocast
from .exact_gradients import column_form, gathered, row_form
from .holders import ShardHolder
from .pairs import overriding


@functools.cache
def _mixture(style: type[nn.Module], kind: type[nn.Module]) -> type[nn.Module]:
    is_beneath = issubclass(style, ShardedLayer) and style is not GatheringOwnForward
    for plain in (nn.Linear, nn.Embedding) if is_beneath else ():
        if issubclass(kind, plain) and kind.forward is not plain.forward:
            # A subclass, such as a scaled embedding, reaches the shards through `super()`.
            base = _mixture(style, plain)  # type: ignore[arg-type]
            return type(kind.__name__, (kind, base), {"__module__": __name__})
    return type(style.__name__, (style, kind), {"__module__": __name__})


def mix_in(layer: nn.Module, style: type[nn.Module]) -> None:
    """The layer keeps its hooks and its names, and other packages still recognise its class."""
    layer.__class__ = _mixture(style, type(layer))  # type: ignore[arg-type]


class ShardedLayer(ShardHolder):
    """These classes are mixed into a layer's own."""

    # Hugging Face's Conv1D would print its whole size.
    __repr__ = nn.Module.__repr__

    weight: nn.Parameter

    def extra_repr(self) -> str:
        shard = self.shards["weight"]
        return f"{self.weight.shape[shard.dim]} of {shard.total} on rank {self.comm.rank}"


class _ShardedLinear(ShardedLayer):
    bias: nn.Parameter | None
    mc2_is_transposed: bool

    def _operands(self, x: Tensor) -> tuple[Any, ...]:
        x, weight, bias = autocast(x, self.weight, self.bias)
        return x, weight.t() if self.mc2_is_transposed else weight, bias

    def _multiply(self, x: Tensor, op: Any, make_form: Callable[..., sample_layers.Form]) -> Tensor:
        x, w, bias = self._operands(x)
        if sample_pass.differentiates(x, w, bias) and x.dtype is w.dtype:
            form = make_form(self.shards["weight"], self.comm, self.mc2_is_transposed)
            return sample_layers.linear(x, self.weight, bias, form)
        return op(x, w, bias, None, self.comm.name)  # type: ignore[no-any-return]


class ColumnParallel(_ShardedLinear):
    """All ranks pass the same x, and each gets its own columns."""

    #: For a rank with no attention head. The model's code needs one, so it gets one of zeros.
    idle_columns = 0

    def forward(self, x: Tensor) -> Tensor:
        y = self._multiply(x, custom_ops.matmul, column_form)
        return functional.pad(y, (0, self.idle_columns)) if self.idle_columns else y


class GatheringColumnParallel(ColumnParallel):
    """All ranks get all columns."""

    def _operands(self, x: Tensor) -> tuple[Any, ...]:
        x, w, bias = super()._operands(x)
        if bias is not None and "bias" not in self.shards:  # Another module has it too.
            bias = custom_ops.sum_gradient(bias, self.comm.name)
            bias = self.shards["weight"].along(0).take(bias, self.comm.rank)
        return x, w, bias

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        if self.comm.size > 1:
            y = custom_ops.gather_columns(y, list(self.shards["weight"].sizes), self.comm.name)
        return y


class GatheringOwnForward(GatheringColumnParallel):
    """For a subclass that rounds in its own way, as Falcon's does, but column by column."""

    def forward(self, x: Tensor) -> Tensor:
        if sample_pass.is_open():  # The sum of the ranks' own gradients of x has other bits.
            own = self._parameters
            whole = {name: gathered(own[name], cut, self.comm) for name, cut in self.shards.items()}  # type: ignore[arg-type]
            with overriding([(self, {"_parameters": own | whole})]):
                return super(ColumnParallel, self).forward(x)  # type: ignore[no-any-return]
        if x.requires_grad:
            x = custom_ops.sum_gradient(x, self.comm.name)
        y = super(ColumnParallel, self).forward(x)
        return custom_ops.gather_columns(y, list(self.shards["weight"].sizes), self.comm.name)  # type: ignore[no-any-return]


class RowParallel(_ShardedLinear):
    """Each rank passes its own columns of x, and all get the whole result."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.weight.numel():
            x = x[..., :0]  # It may have been given idle columns.
        return self._multiply(x, custom_ops.matmul_all_reduce, row_form)


class VocabularyParallel(ShardedLayer):
    """An embedding of which each rank holds some rows."""

    padding_idx: int | None

    def look_up(self, indices: Tensor, padding: int | None) -> Tensor:
        return functional.embedding(indices, self.weight, padding)

    def forward(self, input: Tensor) -> Tensor:
        if self.comm.size == 1:
            return self.look_up(input, self.padding_idx)
        sizes = self.shards["weight"].sizes
        start, rows = sum(sizes[: self.comm.rank]), sizes[self.comm.rank]
        padding = self.padding_idx
        padding = padding - start if padding is not None and 0 <= padding - start < rows else None
        own = input - start
        # An index that no rank holds stays out of range, and so fails on all.
        is_elsewhere = ((own < 0) | (own >= rows)) & (input >= 0) & (input < sum(sizes))
        found = self.look_up(own.masked_fill(is_elsewhere, 0), padding)
        # Adding -0 changes no bit.
        terms = found.masked_fill(is_elsewhere.unsqueeze(-1), -0.0)
        y: Tensor = custom_ops.all_reduce(terms, self.comm.name)
        return y
