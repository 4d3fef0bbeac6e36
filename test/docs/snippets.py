"""The manual's snippets run as they are printed, given the names and files that they presume."""

# REQUIRES: python-package
# RUN: env SOURCE=%{source} BUILD=%{build} CC=%cc %pytest %s

import os
import re
import shutil
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from programs import succeeds

SOURCE, BUILD = Path(os.environ["SOURCE"]), Path(os.environ["BUILD"])
MODELS = BUILD / "models"
SNIPPETS = {}
for page in SOURCE / "README.md", *SOURCE.glob("docs/**/*.md"):
    if page.parent.name == "generated" or page.name == "walkthrough.md":
        continue  # They show fragments of IR, which are not programs.
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M):
        if language not in ("", "mermaid"):
            key = f"{page.stem} {language}"
            SNIPPETS[f"{key} {sum(each.startswith(key + ' ') for each in SNIPPETS)}"] = text

needs_models = pytest.mark.skipif(
    not all((MODELS / name).exists() for name in ("SmolLM2-135M-Instruct", "gpt2")),
    reason="build/models does not have the pretrained models",
)
needs_gpt2 = pytest.mark.skipif(not (MODELS / "gpt2").exists(), reason="build/models has no GPT-2")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("build").symlink_to(BUILD)
    if (MODELS / "gpt2").exists():
        monkeypatch.setenv("HF_HUB_CACHE", str((MODELS / "gpt2").resolve().parents[2]))


def shell(script, **variables):
    return succeeds("sh", "-ec", script, **variables).stdout


def on_two_ranks(snippet):
    Path("snippet.py").write_text(snippet)
    options = "--standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    return shell(f"build/venv/bin/torchrun {options} snippet.py")


def python(*parts):
    Path("snippet.py").write_text("\n".join(parts))
    return succeeds(sys.executable, "snippet.py").stdout


def c_program(prelude, snippet, ending, *libraries):
    includes = re.findall(r"#include.*\n", snippet) + ["#include <mc2/jit.h>\n#include <stdio.h>\n"]
    body = re.sub(r"#include.*\n", "", snippet)
    Path("main.c").write_text(f"{''.join(includes)}int main(void) {{ {prelude}\n{body}{ending} }}")
    folders = SOURCE / "runtime/include", SOURCE / "compiler/jit/include", BUILD / "lib"
    link = f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lmc2_runtime", *libraries
    succeeds(os.environ["CC"], "-Werror", "main.c", *(f"-I{each}" for each in folders), *link)
    result = succeeds("./a.out")
    assert result.stderr == ""
    return result.stdout


def save(**shapes):
    for name, shape in shapes.items():
        np.save(name, np.ones(shape, "f4"))


def test_no_snippet_is_left_out():
    # CI itself is tools/dev and pip; test/cmake/examples.py follows the tutorial.
    elsewhere = {"README sh 0", "python sh 0", "tutorial sh 0"}
    here = set(re.findall(r'SNIPPETS\["([\w -]+)"\]', Path(__file__).read_text()))
    assert set(SNIPPETS) == here | elsewhere


def test_process_group():
    printed = on_two_ranks(SNIPPETS["distributed python 0"])
    assert printed.count("[2.0, 2.0, 2.0]") == 2


def test_reproducible_training():
    prelude = """import mc2, torch, training
model, samples = training.small("llama"), training.examples(4)
batches, optimizer = [samples] * 2, torch.optim.SGD(model.parameters())
def loss_of(sample): return model(**training.padded([sample])).loss
comm = mc2.Communicator.from_env()"""
    trainer = SNIPPETS["reproducible-training python 0"]
    sharded = SNIPPETS["reproducible-training python 1"]
    loop = SNIPPETS["reproducible-training python 2"]
    ending = 'print("weights " + training.digest_of(model, optimizer))'
    saving = 'name = "saved"; model.save_pretrained(name); comm.barrier()'
    printed = on_two_ranks("\n".join([prelude, trainer, loop, ending, saving, sharded]))
    first, second = re.findall(r"weights (\w{16})", printed)
    assert first == second


@needs_gpt2
def test_before_and_after():
    snippet = SNIPPETS["README python 0"]
    assert python(snippet).split() == re.findall(r"# (\w+)", snippet) == ["False", "True"]


@needs_models
def test_models():
    ids = "import torch; ids = torch.arange(32).reshape(4, 8)"
    check = SNIPPETS["pytorch python 1"].splitlines()[0].removeprefix(">>> ")
    *loading, compiling = SNIPPETS["pytorch python 0"].splitlines()
    printed = python(*loading, ids, check, compiling)
    assert printed.startswith("invariant")


@needs_models
def test_loading_into_shards():
    printed = on_two_ranks(SNIPPETS["parallel python 0"])
    assert len(re.findall(r"mlp.down_proj +30 x rowwise", printed)) == 2


@needs_models
def test_sampler():
    prelude = """import mc2.torch, transformers
name = "HuggingFaceTB/SmolLM2-135M-Instruct"
model = transformers.AutoModelForCausalLM.from_pretrained(name)
tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
two_prompts = tokenizer(["The sky is", "Rivers"], padding=True, return_tensors="pt")"""
    making, calling = SNIPPETS["pytorch python 2"].splitlines()
    assert python(prelude, making, f"print(len({calling}))").strip() == "2"


@needs_models
def test_generation():
    printed = shell(SNIPPETS["README sh 1"])
    digests = re.findall(r'"logits_digest": "(\w+)"', printed)
    assert len(digests) == 3 and len(set(digests)) == 1
    assert "Name three rivers." in shell(SNIPPETS["generate sh 0"])


@needs_gpt2
def test_a_quantised_model():
    prelude = "import mc2, transformers; comm = mc2.Communicator.from_env()"
    ending = """tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
ids = model.generate(**tokenizer("One, two, three,", return_tensors="pt"), max_new_tokens=3)
print(tokenizer.decode(ids[0]))"""
    assert "three, four, five" in python(prelude, SNIPPETS["quantization python 0"], ending)


@needs_gpt2
def test_layer_of_gpt2():
    curl = f'curl() {{ ln -s "{MODELS}/gpt2/${{2##*/}}" .; }}\n'
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    lines = shell(curl + SNIPPETS["mc2-run sh 1"], PATH=path).splitlines()
    assert lines == 4 * lines[:1]
    assert f"`{lines[0]}`" in (SOURCE / "docs/reference/mc2-run.md").read_text()


def test_arrays():
    python(SNIPPETS["python python 0"])
    prelude = "import mc2, numpy as np; comm = mc2.Communicator.from_env()"
    experts = """x, w = np.ones((3, 8), "f4"), np.ones((4, 8, 8), "f4")
ids, weights = np.array([[0, 1], [2, 3], [1, 2]]), np.ones((3, 2), "f4")"""
    python(prelude, experts, SNIPPETS["experts python 0"], "assert (y == 16).all()")
    quantized = """x, weights, own = np.ones((3, 256), "f4"), np.ones((256, 8), "f4"), slice(256)
values, scale, offset = weights.astype("i1"), weights[:2], None"""
    python(prelude, quantized, SNIPPETS["quantization python 1"], "assert np.allclose(y, 256)")


def test_own_op():
    Path("two_layers.mlir").write_text(SNIPPETS["operators mlir 0"])
    save(x=(4, 8), up=(8, 6), down=(6, 2))
    assert shell(SNIPPETS["operators sh 0"]).startswith("y: 4x2 f32")
    prelude = """import mc2, numpy as np; comm = mc2.Communicator.from_env()
x, up, down = (np.load(f"{name}.npy") for name in ("x", "up", "down"))"""
    python(prelude, SNIPPETS["python python 1"], "assert (y == 48).all()")


def test_cmake_and_hccl():
    prefix = Path("prefix").absolute()
    Path("examples").symlink_to(SOURCE / "examples")
    assert "rank 3: mean gradient" in shell(SNIPPETS["hccl sh 0"], PREFIX=str(prefix))

    Path("two_layers.mlir").write_text(SNIPPETS["operators mlir 0"])
    Path("activations.cpp").write_text(SNIPPETS["elements cpp 0"])
    Path("main.c").write_text('#include "my_ops.h"\nint main() { return !my_ops_two_layers; }')
    head = "cmake_minimum_required(VERSION 3.25)\nproject(P C)\nadd_executable(my_program main.c)\n"
    Path("CMakeLists.txt").write_text(head + "find_package(MC2)\n" + SNIPPETS["operators cmake 0"])
    succeeds("cmake", "-G", "Ninja", "-B", "out", f"-DCMAKE_PREFIX_PATH={prefix}")
    succeeds("cmake", "--build", "out")
    assert '"type": "bf16"' in Path("out/my_ops.json").read_text()


def test_element_function():
    Path("leaky.cpp").write_text(SNIPPETS["elements cpp 0"])
    user = """!M = tensor<?x?xbf16>
func.func @layer(%x: !M, %slope: f32) -> !M {
  %y = call @leaky(%x, %slope) : (!M, f32) -> !M
  return %y : !M
}"""
    Path("layer.mlir").write_text(SNIPPETS["elements mlir 0"] + user)
    shell(SNIPPETS["elements sh 0"])
    np.save("x", np.array([[-4, 4]], "f4"))
    shell("mc2-run layer --library liblayer.so --dtype bf16 x=x.npy slope=0.5 -o out")
    assert np.load("out/y.npy").tolist() == [[-2, 4]]


def test_program_in_linalg():
    Path("layer.mlir").write_text(SNIPPETS["programs mlir 0"])
    save(x=(2, 9), w=(9, 64), residual=(2, 64))
    shell("ops-compile layer.mlir -o liblayer.so")
    shell("mc2-run layer --library liblayer.so -n 2 x=x.npy w=w.npy residual=residual.npy -o out")
    assert (np.load("out/y.npy") == 10).all()


def test_export():
    python(SNIPPETS["exports python 0"])
    shell(SNIPPETS["exports sh 0"])
    prelude = "int batch = 3; float tokens[3 * 6 * 32] = {1}, encoded[3 * 6 * 32] = {0};"
    # A layer norm ends the layer, so the mean square of a token is 1.
    ending = """float sum = 0; for (int i = 0; i < 32; ++i) sum += encoded[i] * encoded[i];
printf("%.2f", sum / 32);"""
    link = "-L.", f"-Wl,-rpath,{Path.cwd()}", "-lencoder"
    assert c_program(prelude, SNIPPETS["exports c 0"], ending, *link) == "1.00"


def test_files():
    save(x=(2, 9))
    safetensors.numpy.save_file({"layer.weight": np.ones((5, 9), "f4")}, "model.safetensors")
    assert shell(SNIPPETS["mc2-run sh 0"]).startswith("y: 2x5 f32")


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpirun():
    """Both hosts are this one."""
    save(x=(2, 9), w=(9, 5))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = re.sub(r"node\d", "127.0.0.1", SNIPPETS["hosts sh 0"]).replace("7000", str(port))
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    allowed |= {"OMPI_MCA_hwloc_base_binding_policy": "none", "OMPI_MCA_plm": "isolated"}
    assert shell(script, **allowed).startswith("y: 2x5 f32")


def test_c():
    prelude = "short x[] = {0x3f80}, y[1]; int count = 1;"
    assert c_program(prelude, SNIPPETS["runtime c 0"], 'printf("%x", *y);') == "3f80"

    prelude = """float xs[] = {1, 2}, ws[] = {3, 4}, ys[1]; int m = 1, k = 2, n = 1;
mc2_comm *comm; mc2_comm_create_from_launcher(NULL, NULL, &comm);"""
    snippet = SNIPPETS["kernel-libraries c 0"]
    assert c_program(prelude, snippet, 'printf("%g", *ys);', "-lmc2_ops") == "11"

    Path("layer.mlir").write_text(f'#include "{SOURCE}/ops/matmul.mlir"\n')
    ending = 'printf("%d", library != NULL);'
    assert c_program("char *source = NULL;", SNIPPETS["jit c 0"], ending, "-lmc2_jit") == "1"


def test_c_on_a_card():
    Path("multiply.c").write_text(SNIPPETS["runtime c 1"])
    compile = "-Werror", "-shared", "-fPIC", f"-I{SOURCE}/runtime/include", "multiply.c"
    link = f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lmc2_runtime", "-lmc2_ops"
    succeeds(os.environ["CC"], *compile, "-Wl,--no-as-needed", *link, "-o", "multiply.so")
    caller = """import ctypes, numpy as np, cuda_driver
card, code = cuda_driver.Driver().start(), ctypes.CDLL("./multiply.so")
ops = ctypes.addressof(ctypes.c_char.in_dll(code, "mc2_ops_library"))
x, w, y = card.upload(np.float32([1, 2])), card.upload(np.float32([3, 4])), card.allocate(4)
assert code.multiply(*map(ctypes.c_uint64, [ops, 0, x, w, y, 1, 2, 1])) == 0
print(card.download(y, 1, np.float32)[0])"""
    standin = str(BUILD / "test/cuda/lib")
    assert succeeds(sys.executable, "-c", caller, LD_LIBRARY_PATH=standin).stdout == "11.0\n"
