"""Language models on a card have the CPU's logits and text, in any batch and on any ranks."""

# REQUIRES: pytorch-on-a-card
# RUN: %pytest %s

import copy

import mc2.torch
import pytest
import torch
from mc2.torch import Sampler, check_invariance, freeze, invariant
from mc2.torch._frozen import packed_or_live
from models import LLAMA_DIGESTS, assert_same_bits, digest, every_way, run, the_one, tiny, tokens

DTYPES = (torch.float32, torch.bfloat16)


def is_packed(layer):
    return isinstance(packed_or_live(layer.weight, is_transposed=True), mc2.Packed)


@pytest.mark.parametrize(("attention", "dtype"), LLAMA_DIGESTS, ids=str)
@torch.no_grad()
def test_a_llama_has_the_recorded_digest(attention, dtype):
    expected = LLAMA_DIGESTS[attention, dtype]
    with invariant(strict=True):
        model = tiny("llama", dtype, attention=attention).cuda()
        assert the_one(every_way(model, tokens(40))) == expected
        assert the_one(every_way(freeze(model), tokens(40))) == expected
        assert is_packed(model.lm_head)
    if dtype is torch.float32:
        assert len({expected, *every_way(model, tokens(40)).values()}) > 2


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float16], ids=str)
@pytest.mark.parametrize(
    "kind", ["llama", "gpt2", "qwen3_moe", "gemma2", "qwen3", "phi3", "mistral"]
)
@torch.inference_mode()
def test_other_models_have_the_cpus_digest(kind, dtype):
    with invariant():
        model = tiny(kind, dtype, attention="eager" if kind == "gemma2" else "sdpa")
        expected = digest(run(model, tokens(11)))
        assert the_one(every_way(model.cuda(), tokens(11), batches=[7])) == expected


def test_a_rotary_table_may_be_computed_on_the_card():
    def frequencies(device):
        with torch.device(device):
            return type(model.model.rotary_emb)(model.config).inv_freq

    model = tiny("llama", head_dim=96, num_hidden_layers=1)
    with invariant():
        assert_same_bits(frequencies("cuda"), expected := frequencies("cpu"))
    assert not torch.equal(frequencies("cuda").cpu(), expected)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("samples", [False, True], ids=["greedy", "sampled"])
def test_generate(samples, dtype):
    def generate(device, rows):
        prompts = [tokens(5 + 2 * row, row) for row in rows]
        ids = torch.nn.utils.rnn.pad_sequence(prompts, True, padding_side="left").to(device)
        sampler = Sampler(rows, temperature=0.8, top_k=50, top_p=0.95, min_p=0.05)
        output = model.to(device).generate(
            ids,
            attention_mask=(ids != 0).long(),
            min_new_tokens=12,
            max_new_tokens=12,
            do_sample=samples,
            logits_processor=[sampler] * samples,
            output_logits=True,
            return_dict_in_generate=True,
        )
        at = rows.index(1)
        return output.sequences[at, -12:].tolist(), digest(torch.stack(output.logits)[:, at])

    with invariant():
        model = tiny("llama", dtype)
        assert generate("cuda", [1]) == generate("cuda", [0, 1, 2, 3]) == generate("cpu", [1])


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3, "length_penalty": 0.7},
        {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2},
        {"cache_implementation": "static", "disable_compile": True},
        {"prompt_lookup_num_tokens": 3},
        {"do_sample": True, "temperature": 0.7, "top_p": 0.001},
    ],
    ids=lambda options: next(iter(options)),
)
def test_generates_other_modes_have_the_cpus_scores(options):
    def generate(device):
        output = model.to(device).generate(
            tokens(6).repeat(1, 2).to(device),
            max_new_tokens=6,
            output_scores=True,
            return_dict_in_generate=True,
            **options,
        )
        return output.sequences.tolist(), digest(torch.stack(output.scores))

    with invariant():
        model = tiny("llama")
        assert generate("cuda") == generate("cpu")


def test_check_invariance():
    model = tiny("llama").cuda()
    inputs = {"input_ids": torch.stack([tokens(12, seed) for seed in range(3)]).cuda()}
    with invariant():
        report = check_invariance(model, inputs)
    assert report and "token by token" in str(report)
    assert not check_invariance(model, inputs)


def test_training_sees_writes_to_frozen_weights():
    def loss_of(model):
        ids = tokens(20)[None].to(model.device)
        return model(ids, labels=ids).loss

    with invariant():
        on_cpu = tiny("llama")
        on_card = freeze(copy.deepcopy(on_cpu).cuda())
        assert is_packed(on_card.lm_head)
        losses = [loss_of(on_card), loss_of(on_cpu)]
        assert_same_bits(*losses)
        for loss in losses:
            loss.backward()
        for actual, expected in zip(on_card.parameters(), on_cpu.parameters(), strict=True):
            torch.testing.assert_close(actual.grad.cpu(), expected.grad, rtol=1e-3, atol=1e-5)
        mc2.torch.clip_grad_norm_(on_card, 0.5)
        torch.optim.AdamW(on_card.parameters(), lr=0.01).step()
        on_cpu.load_state_dict(on_card.state_dict())
        assert_same_bits(after := loss_of(on_card), loss_of(on_cpu))
        assert after < losses[0]


@pytest.mark.skipif(torch.cuda.get_device_capability() != (9, 0), reason="it needs Hopper")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@torch.no_grad()
def test_the_order_for_tensor_cores(dtype):
    with invariant():
        model = tiny("llama", dtype)
        usual = digest(run(model, tokens(40)))
    with invariant(order="tensor_cores"):
        expected = digest(run(model, tokens(40)))
        assert the_one(every_way(model.cuda(), tokens(40))) == expected != usual
        assert the_one(every_way(freeze(model), tokens(40))) == expected


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe"])
def test_a_sharded_model(kind):
    def rank(comm):
        for dtype in DTYPES:
            with invariant(), torch.no_grad():
                whole = tiny(kind, dtype)
                expected = digest(run(whole, tokens(40)))
            model = mc2.torch.parallelize(copy.deepcopy(whole), comm).cuda()
            with torch.no_grad(), invariant():
                assert the_one(every_way(freeze(model), tokens(40), batches=[2])) == expected
            state = mc2.torch.full_state_dict(model)
            assert_same_bits(state["lm_head.weight"], whole.lm_head.weight)
        run(model, tokens(9)).sum().backward()
        assert mc2.torch.clip_grad_norm_(model, 1.0) > 0
        with pytest.raises(mc2.InvalidArgumentError, match="input_ids differs"):
            run(model, tokens(9, comm.rank))

    mc2.spawn(rank, 2)
