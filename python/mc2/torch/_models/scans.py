"""Stand-ins for Hugging Face's scans, which run the model's decoding step on each token.

The steps get f32, because a chunked scan works in f32 and a step would round to the model's type.
Padding gets a time step, or a decay and a rate, of zero, which leaves the state as it is. The
parameters have the names by which the models pass them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ..._errors import NotSupportedError
from .layers import Function, current_call, zero_padding

#: Its last argument is the first state. It gives the outputs and the last state.
Scan = Callable[..., tuple[Tensor, Tensor]]


def _without_autocast(x: Any) -> torch.autocast:
    return torch.autocast(x.device.type, enabled=False)


class _WithGradientOf(torch.autograd.Function):
    """Autograd would keep several states for each token, so `backward` runs another scan."""

    @staticmethod
    def forward(context: Any, scan: Scan, differentiable: Scan, *inputs: Tensor | None) -> Any:
        context.differentiable = differentiable
        if any(context.needs_input_grad):
            *others, state = inputs
            # The cache is about to overwrite its state.
            context.save_for_backward(*others, None if state is None else state.clone())
        with _without_autocast(inputs[0]):
            return scan(*inputs)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: Tensor) -> Any:
        inputs = [
            None if each is None else each.detach().requires_grad_()
            for each in context.saved_tensors
        ]
        with torch.enable_grad(), _without_autocast(inputs[0]):
            outputs = context.differentiable(*inputs)
        torch.autograd.backward(outputs, gradients)
        return None, None, *(None if each is None else each.grad for each in inputs)


def _refuse_packed(named: dict[str, Any]) -> None:
    for name in ("cu_seqlens", "seq_idx"):
        if named.get(name) is not None:
            raise NotSupportedError(
                f"a recurrent layer got {name}, but cannot keep packed sequences apart under "
                "invariant(); pad them instead"
            )


def _widen(*tensors: Tensor | None) -> list[Any]:
    return [None if each is None else each.float() for each in tensors]


def _time_steps(
    dt: Tensor, bias: Tensor | None, softplus: bool, limit: tuple[float, float] | None = None
) -> Tensor:
    dt = dt.float() if bias is None else dt.float() + bias.float()
    dt = functional.softplus(dt) if softplus else dt
    return zero_padding(dt if limit is None else dt.clamp(*limit))


def delta_rule(chunked: Function, recurrent: Function) -> tuple[Function, Function]:
    """Gated DeltaNet and Kimi's delta attention, whose step takes any number of tokens."""

    def scan(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        g: Tensor,
        beta: Tensor,
        *,
        initial_state: Tensor | None = None,
        output_final_state: bool = False,
        **named: Any,
    ) -> tuple[Tensor, Tensor | None]:
        _refuse_packed(named)

        def by(function: Function) -> Scan:
            return lambda *inputs: function(
                *inputs[:-1], initial_state=inputs[-1], output_final_state=True, **named
            )

        inputs = query, key, value, zero_padding(g), zero_padding(beta), initial_state
        y, state = _WithGradientOf.apply(by(recurrent), by(chunked), *inputs)
        return y, state if output_final_state else None

    return scan, scan


def mamba2(chunked: Function, step: Function) -> tuple[Function, Function]:
    def by_steps(
        x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Any, state: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        state = x.new_zeros(len(x), *x.shape[2:], b.shape[3]) if state is None else state.clone()
        y, a, d = x.new_empty(x.shape), a[:, None, None], None if d is None else d[:, None]
        for at in range(x.shape[1]):
            y[:, at] = step(state, x[:, at], dt[:, at, :, None], a, b[:, at], c[:, at], d)
        return y, state

    def scan(
        x: Tensor,
        dt: Tensor,
        A: Tensor,
        B: Tensor,
        C: Tensor,
        chunk_size: int,
        D: Tensor | None = None,
        dt_bias: Tensor | None = None,
        initial_states: Tensor | None = None,
        dt_softplus: bool = False,
        dt_limit: tuple[float, float] = (0.0, math.inf),
        return_final_states: bool = False,
        **named: Any,
    ) -> Any:
        _refuse_packed(named)

        def by_chunks(*inputs: Any) -> Any:
            *first, d, state = inputs
            return chunked(*first, chunk_size, d, initial_states=state, return_final_states=True)

        dt = _time_steps(dt, dt_bias, dt_softplus, dt_limit)
        inputs = _widen(x, dt, A, B, C, D, initial_states)
        y, state = _WithGradientOf.apply(by_steps, by_chunks, *inputs)
        return (y, state) if return_final_states else y

    def update(
        state: Tensor,
        x: Tensor,
        dt: Tensor,
        A: Tensor,
        B: Tensor,
        C: Tensor,
        D: Tensor | None = None,
        dt_bias: Tensor | None = None,
        **named: Any,
    ) -> Any:
        """What is one number for each head comes expanded over the head's channels."""
        y, new_state = scan(
            x[:, None],
            dt[:, None, :, 0],
            A[:, 0, 0],
            B[:, None],
            C[:, None],
            chunk_size=1,
            D=None if D is None else D[:, 0],
            dt_bias=None if dt_bias is None else dt_bias[:, 0],
            initial_states=state,
            # Hugging Face limits the time step in prefill and in training, but not in decode.
            dt_limit=getattr(current_call.get().layer, "time_step_limit", (0.0, math.inf)),
            return_final_states=True,
            **named,
        )
        state.copy_(new_state)
        return y[:, 0]

    return scan, update


def mamba(_: Function, step: Function) -> tuple[Function, Function]:
    """Mamba's own scan takes no first state, so the steps give the gradient too."""

    def by_steps(
        x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Any, z: Any, state: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        state = x.new_zeros(len(x), *a.shape) if state is None else state
        # The step overwrites the state, which autograd still needs. It first converts the state
        # to f32, so that autograd keeps a copy of one in f64.
        state = state.to(torch.float64 if torch.is_grad_enabled() else torch.float32, copy=True)
        gates = [None] * x.shape[1] if z is None else z.unbind(1)
        tokens = zip(*(each.unbind(1) for each in (x, dt, b, c)), gates, strict=True)
        y = [step(state, x, dt, a, b, c, d, z=z) for x, dt, b, c, z in tokens]
        return torch.stack(y, 1), state.float()

    def scan(
        x: Tensor,
        dt: Tensor,
        A: Tensor,
        B: Tensor,
        C: Tensor,
        D: Tensor | None = None,
        z: Tensor | None = None,
        delta_bias: Tensor | None = None,
        delta_softplus: bool = False,
        return_last_state: bool = False,
        first_state: Tensor | None = None,
        **named: Any,
    ) -> Any:
        """The tokens are the last dimension."""
        _refuse_packed(named)
        dt = _time_steps(dt.mT, delta_bias, delta_softplus)
        inputs = _widen(x.mT, dt, A, B.mT, C.mT, D, None if z is None else z.mT, first_state)
        y, state = _WithGradientOf.apply(by_steps, by_steps, *inputs)
        return (y.mT, state) if return_last_state else y.mT

    def update(
        state: Tensor,
        x: Tensor,
        dt: Tensor,
        A: Tensor,
        B: Tensor,
        C: Tensor,
        D: Tensor | None = None,
        dt_bias: Tensor | None = None,
        dt_softplus: bool = False,
        z: Tensor | None = None,
    ) -> Any:
        x, dt, B, C = (each[..., None] for each in (x, dt, B, C))
        z = None if z is None else z[..., None]
        y, new_state = scan(x, dt, A, B, C, D, z, dt_bias, dt_softplus, True, state)
        state.copy_(new_state)
        return y[..., 0]

    return scan, update
