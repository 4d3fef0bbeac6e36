"""Loads one of Hugging Face's models straight into its shards.

Their own loader finds the files, renames and converts the weights, and ties them, but the weights
that it gets are `Deferred`. Each rank then reads only its part.
"""

import contextlib
import ctypes
import gc
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..._collectives import broadcast
from ..._communicator import Communicator, handle_of
from ..._errors import Error, InvalidTypeError
from .deferred import Deferred, floats_in
from .lora import shard_adapters
from .parallelize import adopt_shards, choose_plan, dissenters
from .shards import Shard

_lock = threading.Lock()


class _Slice:
    def __init__(self, real: Any, deferred: Deferred) -> None:
        self.real, self.deferred = real, deferred

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __getitem__(self, index: Any) -> Tensor:
        # A vector is small, but mapping it would also map the pages around it.
        tensor = self.deferred if self.deferred.ndim > 1 else self.deferred.load()
        return tensor.detach() if index is ... else tensor[index]


class _File:
    """What `safetensors.safe_open` returns, which has checked the header."""

    def __init__(self, real: Any, path: str) -> None:
        self.real, self.floats = real, floats_in(path)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __enter__(self) -> "_File":
        return self

    def __exit__(self, *exception: object) -> None:
        self.real.__exit__(*exception)

    def get_slice(self, name: str) -> Any:
        real = self.real.get_slice(name)
        return _Slice(real, self.floats[name]) if name in self.floats else real


@contextlib.contextmanager
def _deferring(modeling_utils: Any) -> Iterator[None]:
    """Other threads load as usual."""
    thread = threading.get_ident()
    with _lock:
        real = modeling_utils.safe_open

        def safe_open(path: Any, *others: Any, **named: Any) -> Any:
            file = real(path, *others, **named)
            return _File(file, path) if threading.get_ident() == thread else file

        modeling_utils.safe_open = safe_open
        try:
            yield
        finally:
            modeling_utils.safe_open = real


def _read(model: nn.Module, shards: Mapping[Any, Shard], rank: int) -> None:
    tables: list[dict[str, Any]] = [
        table for module in model.modules() for table in (module._parameters, module._buffers)
    ]
    tensors = {each for table in tables for each in table.values() if each is not None}
    loaded: dict[Tensor, Tensor] = {}
    # One that must be converted as a whole then finds the memory still free.
    for tensor in sorted(
        tensors, key=lambda each: (getattr(each, "is_divisible", 0), -each.numel())
    ):
        shard = shards.get(tensor)
        if isinstance(tensor, Deferred):
            own = tensor.load(shard, rank if shard else 0)
            is_parameter = isinstance(tensor, nn.Parameter)
            loaded[tensor] = nn.Parameter(own, tensor.requires_grad) if is_parameter else own
            vars(loaded[tensor])["_is_hf_initialized"] = True
        elif shard:
            shard.cut(tensor, rank)
    for table in tables:
        table.update({name: loaded[each] for name, each in table.items() if each in loaded})


def read_weights(model: nn.Module) -> None:
    """Gives a model from `load_deferred` the weights that it has not read yet."""
    _read(model, {}, 0)


def load_deferred(model_class: Any, name: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    """Returns the model, with `Deferred` matrices, and Hugging Face's report of the loading."""
    import transformers.modeling_utils

    with _deferring(transformers.modeling_utils):
        return model_class.from_pretrained(name, output_loading_info=True, **options)  # type: ignore[no-any-return]


def from_pretrained(
    name: Any,
    comm: Communicator,
    plan: Mapping[str, str] | None = None,
    *,
    model_class: Any = None,
    strict: bool = True,
    **options: Any,
) -> Any:
    """`parallelize(model_class.from_pretrained(name, **options), comm)`, but no rank holds it all.

    The class is `transformers.AutoModelForCausalLM` unless one is given.
    """
    import transformers

    handle_of(comm)
    wants_report = options.pop("output_loading_info", False)
    model_class = model_class or transformers.AutoModelForCausalLM
    if not hasattr(model_class, "from_pretrained"):
        raise InvalidTypeError(f"model_class is {model_class!r}, which has no from_pretrained")
    model = None
    try:
        model, report = load_deferred(model_class, name, **options)
    finally:
        others = dissenters(model is None, comm)
    if others:
        raise Error(f"rank {others[0]} could not load {str(name)!r}, and has the reason")
    if not any(isinstance(each, Deferred) for each in model.parameters()):
        warnings.warn(
            f"each rank has loaded all of {str(name)!r}, since only floats in safetensors files "
            "can be read in parts",
            stacklevel=2,
        )
    chosen = choose_plan(model, comm, plan)
    # The plan's trials leave cycles, and the allocator would keep their memory beside the shards.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    # Ranks with different seeds have drawn different values for what the files lack.
    drawn = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if key in drawn and not isinstance(parameter, Deferred):
                parameter.copy_(broadcast(parameter.data, comm))
        _read(model, chosen.shards(), comm.rank)
    adopt_shards(model, comm, chosen, strict)
    shard_adapters(model)
    return (model, report) if wants_report else model
