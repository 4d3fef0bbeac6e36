"""Within GradientSum, a sharded model of any family has the gradients of the whole one."""

# REQUIRES: python-package
# RUN: %pytest %s

import os

import mc2.torch
from architectures import ARCHITECTURES, build, collate, request
from forked_ranks import on_ranks
from mc2.torch._parallel.saving import gather_state
from models import digest

# Fused projections, norms of heads, a layer with its own forward, experts with biases, latent
# attention, a recurrent layer and a learnt mask. Gemma 3 pools its images, which is not covered.
KINDS = ["phi3", "qwen3", "falcon", "gpt_oss", "deepseek_v3", "qwen3_next", "t5"]
if os.environ.get("MC2_TEST_FULL"):
    KINDS = sorted(ARCHITECTURES.keys() - {"gemma3"})


def gradients_of(kind, comm=None, is_exact=True, **changes):
    model = build(kind, **changes).train()
    if comm:
        mc2.torch.parallelize(model, comm)
    inputs = collate([request(kind, 140 if kind == "phi3" else 13)])

    def differentiate():
        model(**inputs)[0].log_softmax(-1)[..., 3].sum().backward()

    if is_exact:
        gradients = mc2.torch.GradientSum(model, comm)
        with gradients.sample(0, 0):
            differentiate()
        gradients.finish()
    else:
        differentiate()
    found = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    return {name: digest(each) for name, each in gather_state(found).items()}


def test_each_family():
    def body(comm):
        with mc2.torch.invariant():
            for kind in KINDS:
                assert gradients_of(kind, comm) == gradients_of(kind), kind
            eager = {"experts_implementation": "eager"}
            assert gradients_of("olmoe", comm, **eager) == gradients_of("olmoe", **eager)
            assert gradients_of("phi3", comm, False) != gradients_of("phi3", None, False)

    on_ranks(3, body, backend=None)
