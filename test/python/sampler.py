"""With `Sampler`, a request's tokens follow from its own prompt, seed and options."""

# REQUIRES: python-package
# RUN: %pytest %s

import pytest
import torch
from mc2.torch import Sampler, invariant
from models import tiny, tokens

PROMPTS = [tokens(5, 1), tokens(11, 2), tokens(8, 3)]
OPTIONS = {
    "seeds": [7, 2**64 - 1, -3],
    "temperature": [0.7, 1.0, 1.3],
    "top_k": [0, 40, 0],
    "top_p": [1.0, 1.0, 0.9],
    "min_p": [0.1, 0.0, 0.0],
}


def generate(model, rows, sampler):
    prompts = [PROMPTS[row] for row in rows]
    ids = torch.nn.utils.rnn.pad_sequence(prompts, batch_first=True, padding_side="left")
    options = {"do_sample": True, "max_new_tokens": 8, "min_new_tokens": 8}
    torch.manual_seed(0)
    with invariant():
        new = model.generate(ids, attention_mask=ids != 0, logits_processor=sampler, **options)
    return dict(zip(rows, new[:, -8:].tolist(), strict=True))


def sampler_for(rows):
    return [Sampler(**{name: [each[row] for row in rows] for name, each in OPTIONS.items()})]


def test_tokens_do_not_follow_the_batch():
    model = tiny("llama")
    together = generate(model, [0, 1, 2], sampler_for([0, 1, 2]))
    for rows in [0], [1], [2], [2, 0]:
        assert generate(model, rows, sampler_for(rows)).items() <= together.items()
    assert generate(model, [2], [])[2] != generate(model, [0, 1, 2], [])[2]

    again = [Sampler(8)]
    assert generate(model, [1], again)[1] != together[1]
    assert generate(model, [0], again) == generate(model, [0], [Sampler(8)])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [4, 8, 1, 2]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [16, 64, 1, 4]),
        ({"top_k": 3}, [4, 8, 0, 2]),
        ({"top_p": 0.7}, [4, 8, 0, 0]),
        ({"min_p": 0.2}, [4, 8, 0, 2]),
        ({"min_p": 0.2, "temperature": 0.5}, [16, 64, 0, 0]),
        ({"min_p": 1}, [0, 1, 0, 0]),
    ],
)
def test_tokens_come_as_often_as_they_should(options, weights):
    count, shares = 8000, torch.tensor(weights) / sum(weights)
    logits = torch.tensor([4.0, 8, 1, 2]).log().expand(count, -1)
    scores = Sampler(torch.arange(count), **options)(torch.zeros(count, 1).long(), logits)
    found = scores.exp().mean(0)
    assert torch.equal(found == 0, shares == 0) and (found - shares).abs().max() < 0.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [1, 2, 3]}, "seeds has 3 values, but the logits have 2 rows"),
        ({"seeds": 1, "min_p": 1.5}, "min_p is 1.5, but must be 0 to 1"),
        ({"seeds": 1, "temperature": -1}, "temperature"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Sampler(**options)(torch.zeros(2, 1).long(), torch.zeros(2, 9))
