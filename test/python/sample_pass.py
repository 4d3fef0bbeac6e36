"""The backward passes and optimisers within GradientSum give what PyTorch's give."""

# REQUIRES: python-package
# RUN: %pytest %s

import copy
import functools

import contract
import mc2
import numpy as np
import pytest
import torch
from forked_ranks import alone, on_ranks
from mc2.torch import GradientSum
from models import digest, tiny, tokens
from torch import nn
from torch.nn import functional
from training import small


def random(*shape, seed=0):
    return torch.tensor(np.random.RandomState(seed + sum(shape)).standard_normal(shape)).float()


def weighed(y):
    return (y * random(*y.shape, seed=99).to(y.dtype)).sum()


def attend(q, k, v, *more, **named):
    return functional.scaled_dot_product_attention(q, k, v, *more, enable_gqa=True, **named)


def with_penalty(x, w, table):
    hidden = functional.linear(x + table[[1, 2, 1]], w).tanh()
    y = functional.cross_entropy(functional.rms_norm(hidden, [4]), torch.tensor([0, 3, 1]))
    return torch.autograd.grad(y, x, create_graph=True)[0] * w[0]


def tied(table, ids=(3, 0, 3, 5)):
    hidden = functional.embedding(torch.tensor(ids), table, padding_idx=0)
    return functional.linear(hidden.tanh(), table)


def entropy(reduction, ignored):
    targets = torch.tensor([2, ignored, 1, 4])
    return functools.partial(
        functional.cross_entropy, target=targets, reduction=reduction, ignore_index=ignored
    )


LONG = (2, 4, 300, 8), (2, 2, 300, 8), (2, 2, 300, 5)
#: A function, and the shapes of its parameters.
CASES = {
    "causal blocks": (functools.partial(attend, is_causal=True), *LONG),
    "fewer keys": (
        functools.partial(attend, is_causal=True, scale=0.2),
        *((1, 2, 260, 8), (1, 1, 140, 8), (1, 1, 140, 8)),
    ),
    "fewer queries": (functools.partial(attend, is_causal=True), (1, 2, 3, 8), *[(1, 2, 9, 8)] * 2),
    "padding": (lambda *qkv: attend(*qkv, random(2, 1, 1, 300) > 0), *LONG),
    "a mask for each head": (lambda *x: attend(*x, random(1, 4, 300, 300).to(x[0].dtype)), *LONG),
    "a learnt mask": (attend, *[(1, 2, 7, 8)] * 3, (1, 2, 7, 7)),
    "no batch": (attend, *[(2, 7, 8)] * 3),
    "layer norm": (lambda x, *w: functional.layer_norm(x, [3, 5], *w), (2, 4, 3, 5), *[(3, 5)] * 2),
    "bare layer norm": (lambda x: functional.layer_norm(x, [9]).mul_(2), (9,)),
    "rms norm": (lambda x, w: functional.rms_norm(x.mT, [4], w, 0.1), (2, 4, 7), (4,)),
    "softmax": (lambda x: x.softmax(0) + x.log_softmax(1) + x[0, 0, 0].softmax(0), (3, 4, 5)),
    "softplus": (lambda x: functional.softplus(x, 2, 1) + functional.logsigmoid(x * 9), (99,)),
    "mean entropy": (entropy("mean", 0), (4, 7)),
    "each entropy": (entropy("none", -100), (4, 7)),
    "linear": (lambda *x: functional.linear(*x).relu_(), (2, 3, 5), (4, 5), (4,)),
    "one row": (functional.linear, (5,), (4, 5), (4,)),
    "addmm": (lambda b, x, w: b.addmm(x, w) + b.addmm(x, w, alpha=2), (4,), (3, 5), (5, 4)),
    "a layer used thrice": (
        lambda x, w: functional.linear(functional.linear(functional.linear(x, w), w), w) @ w,
        *((3, 4), (4, 4)),
    ),
    "tied": (tied, (7, 4)),
    "tied, in two passes": (lambda table: tied(table) * tied(table, (1, 1, 2, 3)), (7, 4)),
    "a second derivative": (with_penalty, (3, 5), (4, 5), (3, 5)),
}


def test_gradients_agree_with_f64():
    def check():
        for name, (function, *shapes) in CASES.items():
            ours = nn.ParameterList(random(*each, seed=n) for n, each in enumerate(shapes))
            exact, gradients = copy.deepcopy(ours).double(), GradientSum(ours)
            for index in range(2):
                with gradients.sample(0, index):
                    weighed(function(*ours)).backward()
                weighed(function(*exact)).backward()
            gradients.finish()
            for own, theirs in zip(ours, exact, strict=True):
                assert (own.grad - theirs.grad).norm() < 3e-6 * theirs.grad.norm(), name

    alone(check)


def test_the_known_answers():
    """The model is written out here, so that only mc2 and autograd decide the bits."""

    def loss(ids, table, gamma, qkv):
        x = functional.embedding(ids[:-1], table)
        heads = functional.linear(functional.rms_norm(x, [24], gamma), qkv).view(1, -1, 4, 12)
        y = attend(*heads.transpose(1, 2).split([2, 1, 1], 1), is_causal=True)
        hidden = functional.layer_norm(
            x + functional.silu(y.transpose(1, 2)).reshape(x.shape), [24]
        )
        return functional.cross_entropy(functional.linear(hidden, table), ids[1:])

    def digests():
        shapes = (211, 24), (24,), (48, 24)
        values = (contract.sample(seed, "f32", *shape) for seed, shape in enumerate(shapes, 1))
        model = nn.ParameterList(map(torch.tensor, values))
        optimizer, gradients, found = torch.optim.AdamW(model.parameters()), GradientSum(model), []
        for step in range(2):
            for index, length in enumerate((200, 2, 37)):
                with gradients.sample(step, index):
                    loss(torch.arange(length) ** 2 % 211, *model).backward()
            if not step:
                gradients.finish()
                found.append(digest(torch.cat([each.grad.flatten() for each in model])))
                model.zero_grad()
        gradients.step(optimizer, max_norm=0.1)
        return [*found, digest(torch.cat([each.flatten() for each in model]))]

    assert alone(digests) == ["3159913f58987d65", "c447b953b29cd461"]


def test_a_forward_that_is_replaced_within_a_sample_is_refused():
    model = tiny("llama")
    refusal = pytest.raises(mc2.NotSupportedError, match="LlamaRMSNorm was replaced within")
    with refusal, GradientSum(model).sample(0, 0):
        del model.model.norm.forward


def test_factors_give_the_bits_of_a_stored_gradient():
    """A hook must see the gradient, so with one it is stored."""

    def run(has_hooks, dtype):
        model, seen = small("gpt2").to(dtype), []
        for each in model.parameters() if has_hooks else ():
            each.register_hook(lambda gradient: seen.append(gradient.shape))
        gradients = GradientSum(model)
        for index in range(3):
            with gradients.sample(0, index):
                ids = tokens(50 * index + 40, index)[None]
                model(ids, labels=ids).loss.backward()
        gradients.finish()
        assert len(seen) == has_hooks * 3 * len(list(model.parameters()))
        return [digest(each.grad) for each in model.parameters()]

    def check():
        for dtype in (torch.float32, torch.bfloat16):
            assert run(False, dtype) == run(True, dtype)

    alone(check)


def test_packed_sequences_have_the_gradient_of_their_parts():
    def check():
        parts = [tokens(length, length) for length in (9, 140, 30)]
        packed = (
            torch.cat(parts)[None],
            torch.cat([torch.arange(len(each)) for each in parts])[None],
        )

        def gradient(*samples):
            model = small("llama", use_cache=False)
            gradients = GradientSum(model)
            for index, (ids, positions) in enumerate(samples):
                with gradients.sample(0, index):
                    model(ids, position_ids=positions).logits.log_softmax(-1)[
                        ..., 5
                    ].sum().backward()
            gradients.finish()
            return torch.cat([each.grad.flatten() for each in model.parameters()])

        apart = gradient(*((each[None], None) for each in parts))
        assert (gradient(packed) - apart).norm() < 1e-5 * apart.norm()

    alone(check)


def test_what_the_user_holds_stays_as_it_is():
    def body(comm):
        model, x = nn.Linear(40, 30), torch.empty(2, 40)
        gradients, held = GradientSum(model, comm), []
        for step in range(3):
            with gradients.sample(step, comm.rank):
                y = model(x.fill_(step + 1)).sum()
                assert (
                    torch.autograd.grad(y, model.weight, retain_graph=True)[0][0, 0] == 2 * x[0, 0]
                )
                y.backward()
            x.zero_()
            gradients.finish()
            held += [model.weight.grad[0, :1], model.bias.grad[:1]]
            model.zero_grad()
        return torch.cat(held).tolist()

    assert on_ranks(2, body, backend=None) == [[4, 4, 8, 4, 12, 4]] * 2


OPTIMIZERS = [
    (torch.optim.AdamW, {"weight_decay": 0.3, "betas": (0.5, 0.8), "maximize": True}),
    (torch.optim.Adam, {"weight_decay": 0.3}),
    (torch.optim.Adam, {"amsgrad": True}),
    (torch.optim.SGD, {"weight_decay": 0.3}),
    (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.2, "maximize": True}),
    (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
]


def test_optimizers_follow_pytorchs():
    def run(kind, options, is_ours):
        """One parameter is not contiguous, and another gets its first gradient late."""
        model = nn.ParameterList([random(5, 7).t(), random(33)])
        optimizer, gradients = (
            kind(model.parameters(), **{"lr": 0.125} | options),
            GradientSum(model),
        )
        for step in range(4):
            with gradients.sample(step, 0):
                sum(weighed(each * each) for each in model[: 1 + min(step, 1)]).backward()
            if is_ours:
                gradients.step(optimizer)
            else:
                gradients.finish()
                optimizer.step()
                optimizer.zero_grad()
        assert optimizer.param_groups[0]["fused"] == options.get("fused")
        return np.concatenate([each.detach().flatten() for each in model])

    def check():
        flags = {}, {"fused": True, "lr": torch.tensor(0.125)}, {"foreach": True}
        for kind, options in OPTIMIZERS:
            ours, *others = (run(kind, options | flag, True) for flag in flags)
            np.testing.assert_allclose(ours, run(kind, options, False), rtol=2e-5, atol=1e-6)
            assert all(each.tobytes() == ours.tobytes() for each in others), options

    alone(check)


def test_replicas_must_be_sharded_alike():
    def body(comm):
        model = small("llama")
        if comm.rank < 2:
            mc2.torch.parallelize(model, comm.subset([0, 1]))
        with pytest.raises(mc2.InvalidArgumentError, match="over 2 ranks, and rank 2 one over 1"):
            GradientSum(model, comm)

    on_ranks(3, body, backend=None)
