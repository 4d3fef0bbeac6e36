"""The step of a server gives the logits of Hugging Face's model, in any mix of requests."""

# REQUIRES: python-package
# RUN: %pytest %s

import os

import mc2.torch
import numpy as np
import pytest
import torch
from architectures import ARCHITECTURES, build
from mc2._generate.paged_model import PagedModel
from models import digest, tiny, tokens

KINDS = ["llama", "gemma3_text", "gpt2", "mixtral"]
REFUSED = {"gemma2": "caps its scores", "mamba": "its cache has a", "bloom": "attention interface"}
REFUSED |= {"gpt_oss": "has sinks"}
if os.environ.get("MC2_TEST_FULL"):
    FAMILIES = ("dense", "MoE", "latent attention", "sliding window")
    KINDS = [kind for kind, each in ARCHITECTURES.items() if each.family in FAMILIES]
    KINDS = [kind for kind in KINDS if kind not in REFUSED]


@pytest.fixture(autouse=True)
def invariant_inference(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with mc2.torch.invariant(), torch.no_grad():
        yield


def served(model, texts, steps):
    """A step says how many tokens each request gets."""
    model.allocate(20, 5)
    table, done, logits = torch.arange(20).flip(0).view(10, 2).T.contiguous(), [0, 0], [[], []]
    for counts in steps:
        spans = [torch.arange(first, first + n) for first, n in zip(done, counts, strict=True)]
        ids = torch.cat([text[span] for text, span in zip(texts, spans, strict=True)])
        requests = torch.arange(2).repeat_interleave(torch.tensor(counts))
        found = model(ids, torch.cat(spans), requests, table, torch.arange(len(ids)))
        for request, part in enumerate(found.split(counts)):
            logits[request].append(part)
            done[request] += counts[request]
    return [digest(torch.cat(each)) for each in logits]


@pytest.mark.parametrize("kind", KINDS)
def test_the_logits_are_those_of_the_whole_text(kind):
    dtype = [torch.float32, torch.bfloat16, torch.float16][KINDS.index(kind) % 3]
    texts = [tokens(40) % 100, tokens(23, 1) % 100]
    expected = [digest(build(kind, dtype)(text[None]).logits[0]) for text in texts]
    assert expected[0] != expected[1]
    for eager in (False, True):
        model = PagedModel(build(kind, dtype), mc2.Communicator.from_env(), eager=eager)
        assert model.eager_reason is None
        assert served(model, texts, [(17, 0), (1, 21), (1, 1), (1, 0), (20, 1)]) == expected


@pytest.mark.parametrize(("kind", "reason"), REFUSED.items())
def test_what_a_paged_cache_cannot_serve_is_refused(kind, reason):
    with pytest.raises(mc2.NotSupportedError, match=f"cannot be served: .*{reason}"):
        PagedModel(build(kind), mc2.Communicator.from_env())


def test_a_rotary_embedding_that_follows_the_batch_is_refused():
    model = tiny("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    with pytest.raises(mc2.NotSupportedError, match="dynamic rotary embedding"):
        PagedModel(model, mc2.Communicator.from_env())


def test_a_model_that_mixes_neighbours_is_refused():
    model = tiny("llama")
    model.model.norm.register_forward_hook(lambda module, given, y: y + y.roll(3, 1))
    with pytest.raises(mc2.NotSupportedError, match="depend on the other tokens of its step"):
        PagedModel(model, mc2.Communicator.from_env(), eager=True)


def test_sharded_experts_run_eagerly_and_do_not_compile_for_each_size():
    def on_rank(comm):
        with mc2.torch.invariant(), torch.no_grad():
            model = PagedModel(mc2.torch.parallelize(tiny("qwen3_moe"), comm), comm)
            return model.eager_reason, served(model, texts, [(7, 0), (1, 5), (1, 0)])

    texts = [tokens(9), tokens(5, 1)]
    expected = [digest(tiny("qwen3_moe")(text[None]).logits[0]) for text in texts]
    for reason, logits in mc2.spawn(on_rank, 2):
        assert "only for one size" in reason and logits == expected


def test_the_op_writes_to_the_callers_caches():
    q, k, v = np.random.RandomState(0).randn(3, 1, 2, 7, 8).astype(np.float32)
    keys, values = np.zeros((2, 3, 2, 4, 8), np.float32)
    places = np.array([[2, 0]]), np.array([0]), np.arange(7)[None]
    y = mc2.paged_attention(q, k, v, keys, values, *places)
    assert y.tobytes() == mc2.attention(q, k, v, causal=True).tobytes()
    assert (keys[2] == k[0, :, :4]).all()
    assert (values[0, :, :3] == v[0, :, 4:]).all()
    assert not keys[1].any()
