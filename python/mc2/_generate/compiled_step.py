"""A step that is one call of a compiled program, on a cache that it updates in place."""

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .._communicator import Communicator
from .._errors import NotSupportedError
from .._matmuls import pack
from ..torch._parallel.deferred import Deferred
from ..torch._parallel.parallelize import dissenters
from .artifacts import Artifact, compile_step, link_step
from .padded_form import PaddedForm
from .shelf import Shelf
from .steps import Form, Sizes, tensors_of


@dataclass
class _Variant:
    artifact: Artifact
    holds_for: Callable[..., bool]
    run: Callable[..., Any]
    #: All that `run` takes, and the places of those that change from step to step.
    arguments: list[Any]
    changing: list[tuple[int, str, int]]


def _compile_guard(artifact: Artifact) -> Callable[..., bool]:
    return eval(artifact["guard"], {"math": math, "torch": torch})  # type: ignore[no-any-return]


def _release(model: nn.Module, tensors: Iterable[Tensor]) -> None:
    """The model keeps their shapes, which is all that another trace needs."""
    blanks = {
        id(t): torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="meta")
        for t in tensors
    }
    for module in model.modules():
        tables: tuple[dict[str, Any], ...] = module._parameters, module._buffers
        for table in tables:
            table.update({name: blanks[id(t)] for name, t in table.items() if id(t) in blanks})


def _arrange(parts: list[Tensor], role: str) -> Any:
    parts = [each.load() if isinstance(each, Deferred) else each.detach() for each in parts]
    whole = parts[0] if len(parts) == 1 else torch.cat(parts)
    if role == "transposed":
        return pack(whole.mT)
    return pack(whole) if role == "weights" else whole


class Programs:
    """The compiled steps of a form. `prepare` must come first, and takes the model's weights."""

    def __init__(self, form: Form, comm: Communicator, sizes: Any) -> None:
        """Raises if the model cannot be traced, and leaves it as it was."""
        self._form, self._comm = form, comm
        self._shelf = Shelf(form, (comm.rank, comm.size))
        self._variants: list[_Variant] = []
        self._weights: dict[tuple[Any, str], Any] = {}
        self._first = self._find_artifact(sizes)

    def _find_artifact(self, sizes: Any) -> Artifact:
        for artifact in self._shelf.artifacts:
            if _compile_guard(artifact)(*sizes):
                return artifact
        artifact = compile_step(self._form, sizes.general(), self._comm.name)
        if not _compile_guard(artifact)(*sizes):
            artifact = compile_step(self._form, sizes, self._comm.name)
        self._shelf.add(artifact)
        return artifact

    def serves(self, sizes: Any) -> bool:
        """Whether the first trace holds for these too."""
        return _compile_guard(self._first)(*sizes)

    def prepare(self) -> None:
        self._add_variant(self._first)

    def _take_weights(self, artifact: Artifact) -> None:
        """Each is freed once it is packed, so that only one is ever held twice."""
        wanted = [each[1:] for each in artifact["arguments"] if each[0] == "weights"]
        if self._weights and not self._weights.keys() >= set(wanted):
            raise NotSupportedError("the model uses its weights in another way for other sizes")
        if not self._weights:
            tensors = tensors_of(self._form.model)
            _release(self._form.model, tensors.values())
            # The largest then finds the memory still free.
            for names, role in sorted(wanted, key=lambda each: -tensors[each[0][0]].numel()):
                self._weights[names, role] = _arrange(list(map(tensors.pop, names)), role)
                # The allocator would keep the holes that the matrices leave.
                ctypes.CDLL(None).malloc_trim(0)

    def _add_variant(self, artifact: Artifact) -> _Variant:
        self._take_weights(artifact)
        arguments: list[Any] = [None]
        changing = []
        for kind, which, role in artifact["arguments"]:
            if kind in ("weights", "constant"):
                arguments.append(
                    self._weights[which, role]
                    if kind == "weights"
                    else artifact["constants"][which]
                )
            else:
                changing.append((len(arguments), kind, which))
                arguments.append(None)
        run = link_step(artifact, self._comm.name)
        self._variants.append(
            _Variant(artifact, _compile_guard(artifact), run, arguments, changing)
        )
        return self._variants[-1]

    def make_caches(self, count: int, length: int) -> list[Tensor]:
        return [
            torch.empty((count, heads, length, size), dtype=dtype)
            for heads, size, dtype in self._first["caches"]
        ]

    def run(self, sizes: Any, inputs: Sequence[Tensor], caches: list[Tensor]) -> Any:
        variant = next((each for each in self._variants if each.holds_for(*sizes)), None)
        variant = variant or self._add_variant(self._find_artifact(sizes))
        given = {"size": sizes, "input": inputs, "cache": caches}
        arguments = variant.arguments.copy()
        for place, kind, which in variant.changing:
            arguments[place] = given[kind][which]
        return variant.run(*arguments)


class CompiledStep(Programs):
    """The `Step` of mc2-generate."""

    has_cache = True

    def __init__(self, model: Any, comm: Communicator, sizes: Sizes) -> None:
        super().__init__(PaddedForm(model), comm, sizes)
        self._caches: list[Tensor] = []
        self._capacity = 0

    def begin(self, batch: int, capacity: int) -> None:
        self._capacity = capacity
        self._caches.clear()
        self._caches += self.make_caches(batch, capacity)

    def __call__(self, *inputs: Tensor) -> Any:
        (batch, tokens), length = inputs[0].shape, inputs[1].shape[1]
        return self.run(Sizes(batch, tokens, length - tokens, self._capacity), inputs, self._caches)


Made = TypeVar("Made", bound=Programs)


def compile_on_all_ranks(make: Callable[[], Made], comm: Communicator) -> Made | str:
    """Returns what is prepared, or the reason for which all ranks must run eagerly."""
    made, reason = None, "another rank cannot trace it"
    try:
        made = make()
    except Exception as error:  # A model's code can fail in any way on fake tensors.
        reason = str(error).partition("\n")[0] or type(error).__name__
    if dissenters(made is None, comm) or made is None:
        return reason
    made.prepare()
    return made
