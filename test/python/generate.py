"""mc2-generate and the example for RL, on a random model in a folder."""

# REQUIRES: python-package
# RUN: %pytest %s

import json
import re
import shutil
import sys
from pathlib import Path

import mc2.torch
import pytest
import torch
import transformers
from architectures import build
from mc2._generate.command import main
from models import byte_tokenizer, digest, run, tiny
from programs import succeeds

PROGRAM = Path(sys.executable).with_name("mc2-generate")
PROMPTS = ["Hello", "A rather longer prompt, über alles", ""]
OPTIONS = ["--seed", "7", "--max-new-tokens", "9"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its tokens are bytes, so that characters arrive in pieces."""
    path = tmp_path_factory.mktemp("model")
    tokenizer = byte_tokenizer()
    tokenizer.save_pretrained(path)
    tiny("llama", vocab_size=len(tokenizer), max_position_embeddings=99).save_pretrained(path)
    return path


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))


@pytest.fixture
def generate(monkeypatch, capsys):
    """In this process, which saves importing PyTorch again."""

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["mc2-generate", *map(str, arguments)])
        try:
            assert main() == status
        except SystemExit as ending:
            assert ending.code == status
        return capsys.readouterr()

    return call


def test_a_seed_and_a_prompt_give_one_text(folder, generate):
    arguments = [folder, *OPTIONS, "--json", *(f"--prompt={each}" for each in PROMPTS)]
    together = json.loads(generate(*arguments).out)
    for prompt, result in zip(PROMPTS, together, strict=True):
        assert json.loads(generate(folder, *OPTIONS, "--json", "--prompt", prompt).out) == [result]
    assert json.loads(generate(*arguments, "--seed", 8).out)[0]["tokens"] != together[0]["tokens"]
    assert json.loads(succeeds(PROGRAM, *arguments, "-n", 4).stdout) == together
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    assert json.loads(succeeds(*launcher, PROGRAM, *arguments).stdout) == together

    streamed = generate(folder, *OPTIONS, "--prompt", *PROMPTS)
    assert streamed.out == "\n\n".join(each["prompt"] + each["text"] for each in together) + "\n"
    count = sum(len(each["tokens"]) for each in together)
    assert re.fullmatch(rf"{count} tokens in [\d.]+ s: [\d.]+ tokens/s\n", streamed.err)


def test_the_digest_is_that_of_the_logits(folder, generate):
    options = ["--temperature", 0, "--dtype", "bf16", "--json", "--prompt", "Hello"]
    (result,) = json.loads(generate(folder, *OPTIONS, *options).out)
    prompt = transformers.AutoTokenizer.from_pretrained(folder).encode("Hello")
    with mc2.torch.invariant():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
        logits = run(model, torch.tensor(prompt + result["tokens"][:-1]))[len(prompt) - 1 :]
    assert result["logits_digest"] == digest(logits)
    assert result["tokens"] == logits.argmax(-1).tolist()


def test_quantised_weights_eager_and_on_ranks(folder, generate):
    arguments = [folder, *OPTIONS, "--json", "--prompt", *PROMPTS[:2]]
    int4 = generate(*arguments, "--weights=int4").out
    assert generate(*arguments, "--weights=int4", "--eager").out == int4
    assert succeeds(PROGRAM, *arguments, "--weights=int4", "-n", 2).stdout == int4
    assert len({int4, generate(*arguments, "--weights=int8").out, generate(*arguments).out}) == 3


@pytest.mark.parametrize("option", ["--top-k=1", "--top-p=0.001", "--min-p=1"])
def test_the_narrowest_choice_is_greedy(folder, generate, option):
    arguments = [folder, *OPTIONS, "--prompt", "Hello"]
    greedy = generate(*arguments, "--temperature", 0).out
    assert generate(*arguments, option).out == greedy != generate(*arguments).out


#: RWKV and MPT let padding in, and the last returns no cache.
UNUSUAL = {
    "mamba": {},
    "qwen3_next": {},
    "rwkv": {"attention_hidden_size": 144},
    "mpt": {},
    "openai-gpt": {},
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_each_prompt_gets_its_own_text(kind, folder, generate, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    model = build(kind, vocab_size=259, eos_token_id=2, **UNUSUAL[kind])
    model.save_pretrained(copy)
    options = ["--temperature", 0, "--json", "--prompt", *PROMPTS[:2]]
    tokenizer = transformers.AutoTokenizer.from_pretrained(copy)
    for result in json.loads(generate(copy, *OPTIONS, *options).out):
        ids = torch.tensor([tokenizer.encode(result["prompt"])])
        with mc2.torch.invariant():
            alone = model.generate(
                ids,
                max_new_tokens=9,
                use_cache=kind != "openai-gpt",
                output_logits=True,
                return_dict_in_generate=True,
            )
        assert result["tokens"] == alone.sequences[0, ids.shape[1] :].tolist()
        assert result["logits_digest"] == digest(torch.cat(alone.logits))


def test_an_end_token_ends_its_own_request(folder, generate, tmp_path):
    arguments = [*OPTIONS, "--json", "--prompt", *PROMPTS[:2]]
    first, second = json.loads(generate(folder, *arguments).out)
    ending = shutil.copytree(folder, tmp_path / "ending")
    (ending / "generation_config.json").write_text(json.dumps({"eos_token_id": first["tokens"][2]}))
    short, long = json.loads(generate(ending, *arguments).out)
    assert short["tokens"] == first["tokens"][:3] and long == second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--temperature", "nan"], "--temperature: is nan"),
        (["-n", 0], "-n: is 0, but must be 1 to 128"),
        (["--dtype", "f64"], "invalid choice: 'f64'"),
        (["--max-new-tokens", 99], "exceed the model's 99 positions"),
        (["--chat"], "needs a chat template"),
    ],
)
def test_bad_options_are_named(folder, generate, options, message):
    assert message in generate(folder, "--prompt", "Hi", *options, status=2).err


def test_bad_models_are_named(folder, generate, tmp_path):
    assert "cannot load 'no/such'" in generate("no/such", "--prompt", "Hi", status=2).err
    broken = shutil.copytree(folder, tmp_path / "broken")
    config = json.loads((broken / "config.json").read_text())
    (broken / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    assert "lacks 9 weights" in generate(broken, "--prompt", "Hi", status=2).err
    (broken / "model.safetensors").write_bytes(b"cut off")
    assert "cannot load" in generate(broken, "--prompt", "Hi", status=2).err


def test_the_example_for_rl(folder):
    example = Path(__file__).parents[2] / "examples" / "rl_logprobs.py"
    printed = succeeds(sys.executable, example, folder).stdout
    assert re.findall(r"step (\d): all 18 logprobs are equal", printed) == ["0", "1"]


def test_the_example_for_training(folder):
    example = Path(__file__).parents[2] / "examples" / "replay_training.py"
    three, one = re.findall(r"weights: (\w+)", succeeds(sys.executable, example, folder).stdout)
    assert three == one
