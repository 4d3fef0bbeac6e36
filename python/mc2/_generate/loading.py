"""From the name of a model to a step that runs it."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers

from .._communicator import Communicator
from .._errors import InvalidArgumentError
from ..torch._frozen import freeze
from ..torch._parallel.loading import from_pretrained, load_deferred, read_weights
from ..torch._quantization import quantize
from .compiled_step import CompiledStep, compile_on_all_ranks
from .steps import EagerStep, Sizes, Step


def load_or_refuse(load: Callable[..., Any], name: str, **options: Any) -> Any:
    try:
        return load(name, **options)
    except Exception as error:  # Each format's reader has errors of its own.
        raise InvalidArgumentError(f"cannot load {name!r}: {error}") from None


def load_model(
    name: str, comm: Communicator, dtype: str, weights: str | None, **options: Any
) -> Any:
    """On one rank, its matrices of floats are not read yet."""
    load: Callable[..., Any] = functools.partial(load_deferred, transformers.AutoModelForCausalLM)
    if comm.size > 1:
        load = functools.partial(from_pretrained, comm=comm, output_loading_info=True)
    model, report = load_or_refuse(load, name, dtype=getattr(torch, dtype), **options)
    if missing := sorted(report["missing_keys"]):
        raise InvalidArgumentError(f"{name!r} lacks {len(missing)} weights, such as {missing[0]}")
    return quantize(model, weights) if weights else model


def eager_step(model: Any) -> Step:
    read_weights(model)
    return EagerStep(freeze(model))


def fastest_step(model: Any, comm: Communicator, sizes: Sizes) -> Step:
    """`sizes` are those of the first call."""
    step = compile_on_all_ranks(lambda: CompiledStep(model, comm, sizes), comm)
    if not isinstance(step, str):
        return step
    if comm.rank == 0:
        print(
            f"mc2-generate: this {type(model).__name__} runs eagerly, with the same bits but more "
            f"slowly: {step}",
            file=sys.stderr,
        )
    return eager_step(model)
