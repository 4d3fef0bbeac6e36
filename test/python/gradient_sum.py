"""GradientSum in a loop of one's own."""

# REQUIRES: python-package
# RUN: %pytest %s

import copy
import random

import mc2
import numpy as np
import pytest
import torch
from forked_ranks import alone, on_ranks
from mc2.torch import GradientSum
from models import digest, tokens
from torch import nn
from training import KINDS, digest_of, small

SAMPLES = [tokens(5 + index * 3, index)[None] for index in range(5)]


def weighted_loss(model, index):
    """Each token has a weight of its own, as in GRPO."""
    ids = SAMPLES[index]
    logprobs = model(ids).logits[:, :-1].log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
    return -(logprobs * (ids[:, 1:] % 7 - 3)).sum() / 50


def test_any_order_on_any_ranks():
    def run(order, seed=0):
        def body(comm):
            model = small("gpt2").train()
            optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.1)
            gradients = GradientSum(model, comm, seed=seed)
            for step in range(2):
                for index in order[comm.rank]:
                    with gradients.sample(step, index):
                        weighted_loss(model, index).backward()
                gradients.step(optimizer, max_norm=0.5)
            return digest_of(model, optimizer)

        return set(on_ranks(len(order), body, backend=None))

    expected = run([range(5)])
    assert run([[4, 2, 0, 1, 3]]) == run([[3], [], [4, 0, 2, 1]]) == expected
    assert run([range(5)], seed=1) != expected


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_as_close_to_f64_as_pytorchs(kind):
    def errors():
        options = {"experts_implementation": "eager"} if "moe" in kind else {}
        ours = small(kind, **options)
        stock, exact = copy.deepcopy(ours), copy.deepcopy(ours).double()
        gradients = GradientSum(ours)
        for index in range(len(SAMPLES)):
            with gradients.sample(0, index):
                weighted_loss(ours, index).backward()
            for model in (stock, exact):
                weighted_loss(model, index).backward()
        gradients.finish()
        flat = [torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (ours, stock, exact)]
        return [((each - flat[2]).norm() / flat[2].norm()).item() for each in flat[:2]]

    ours, stock = alone(errors)
    assert ours < 1.25 * stock < 1e-5


@pytest.mark.parametrize("layer", [nn.GELU(), nn.GELU("tanh"), nn.Sigmoid(), nn.Tanh(), nn.ReLU()])
def test_derivatives_are_right(layer):
    def check():
        x = nn.Parameter(torch.linspace(-8, 8, 333))
        gradients = GradientSum(nn.ParameterList([x]))
        with gradients.sample(0, 0):
            layer(x).sum().backward()
        gradients.finish()
        torch.testing.assert_close(x.grad, torch.autograd.grad(layer(x).sum(), x)[0])

    alone(check)


def test_a_loss_scale_changes_no_bit_and_its_overflow_shows():
    def gradient(scale):
        model = small("llama")
        gradients = GradientSum(model)
        for index in range(3):
            with gradients.sample(0, index):
                (weighted_loss(model, index) * scale * scale).backward()
        gradients.finish()
        found = model.lm_head.weight.grad / scale / scale
        return digest(found), found.isfinite().all().item()

    tiny, plain, huge, too_large = (alone(gradient, 2.0**n) for n in (-24, 0, 48, 70))
    assert tiny == plain == huge and plain[1] and not too_large[1]


def test_a_parameter_that_no_sample_reaches_has_no_gradient():
    def body(comm):
        model = nn.ParameterList(torch.ones(1) for _ in range(3))
        gradients = GradientSum(model, comm)
        with gradients.sample(0, comm.rank):
            (model[comm.rank] * 3).sum().backward()
        gradients.finish()
        return [each.grad is not None and each.grad.item() for each in model]

    assert on_ranks(2, body, backend=None) == [[3, 3, False]] * 2


def test_each_generator_follows_the_sample():
    def body(comm):
        gradients, drawn = GradientSum(nn.Identity()), []
        state = torch.get_rng_state().tolist(), random.getstate()
        for key in ((0, 1), (1, 0), (0, 1)):
            with gradients.sample(*key):
                drawn.append((torch.rand(()).item(), random.random(), np.random.rand()))
        assert drawn[0] == drawn[2] and not set(drawn[0]) & set(drawn[1])
        assert state == (torch.get_rng_state().tolist(), random.getstate())

    on_ranks(1, body, backend=None)


def test_mistakes_raise():
    def body(comm):
        model, x = nn.Linear(3, 2), torch.ones(2, 3)
        gradients = GradientSum(model, comm)

        def add(step, index, after=torch.clone):
            with gradients.sample(step, index):
                after(model(x)).sum().backward()

        add(0, 0)
        with pytest.raises(mc2.InvalidArgumentError, match="2 samples have the index 0"):
            gradients.finish()
        add(comm.rank, comm.rank)
        with pytest.raises(mc2.InvalidArgumentError, match=r"the steps \[0, 1\]"):
            gradients.finish()
        with pytest.raises(mc2.NotInvariantError, match="in BatchNorm1d.*mixes the batch"):
            add(0, comm.rank, nn.BatchNorm1d(2))
        with pytest.raises(mc2.NotInvariantError, match="mish_backward.*in MishBackward"):
            add(0, comm.rank, nn.Mish())
        with pytest.raises(mc2.NotInvariantError, match="normal"):
            add(0, comm.rank, lambda y: y + torch.randn_like(y))

        model.register_buffer("seen", torch.zeros(()))
        with pytest.raises(mc2.NotSupportedError, match="changed the buffer seen"):
            add(0, comm.rank, lambda y: y + model.seen.add_(1))
        with pytest.raises(mc2.NotSupportedError, match="is compiled"):
            GradientSum(torch.compile(model))

        head = nn.Linear(2, 7, bias=False)
        add(0, comm.rank, head)
        with pytest.raises(mc2.InvalidArgumentError, match=r"\(7, 2\) that is not the model's"):
            gradients.step(torch.optim.SGD([*model.parameters(), *head.parameters()]))
        model.zero_grad()

        add(0, comm.rank)
        with pytest.raises(mc2.NotInvariantError, match="in Adagrad.*fused=False"):
            gradients.step(torch.optim.Adagrad(model.parameters(), fused=True))
        assert model.bias.grad.tolist() == [4, 4]
        with pytest.raises(mc2.InvalidArgumentError, match="weight has a gradient from outside"):
            add(1, comm.rank)

    on_ranks(2, body, backend=None)
