"""mc2 beside other packages with an LLVM of their own, and without PyTorch."""

# REQUIRES: python-package
# RUN: %pytest %s

import importlib.resources
import itertools
import os
import sys
from pathlib import Path

import pytest
from programs import run, succeeds

PACKAGES = ("mc2", "torch", "triton", "llvmlite")
ORDERS = list(itertools.permutations(PACKAGES))


def compile_with_mc2():
    import mc2
    import numpy as np

    source = """func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = arith.addf %x, %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    assert mc2.jit(source, options=["--cache-mb=0"]).twice(np.ones(3, "f4")).tolist() == [2] * 3


def compile_with_torch():
    import torch

    assert torch.compile(torch.exp, backend="mc2")(torch.zeros(3)).tolist() == [1] * 3


def compile_with_triton():
    import triton
    from triton.backends.compiler import GPUTarget

    source = Path(os.environ["TRITON_HOME"]) / "put.ttir"
    source.write_text("""module { tt.func public @put(%to: !tt.ptr<f32>, %value: f32) {
      tt.store %to, %value : !tt.ptr<f32>
      tt.return
    } }""")
    assert "st.global" in triton.compile(str(source), GPUTarget("cuda", 80, 32)).asm["ptx"]


def compile_with_llvmlite():
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine()
    assert "ret" in machine.emit_assembly(binding.parse_assembly("define i32 @f() { ret i32 7 }"))


# These four have each package first, and each pair in both orders.
@pytest.mark.parametrize(
    "order",
    ORDERS if os.environ.get("MC2_TEST_FULL") else [ORDERS[at] for at in (0, 9, 16, 23)],
    ids="-".join,
)
def test_any_order(order, tmp_path):
    succeeds(sys.executable, __file__, *order, TRITON_HOME=str(tmp_path))


def test_importing_mc2_loads_neither_pytorch_nor_llvm():
    maps = succeeds(
        sys.executable, "-c", "import mc2; print(open('/proc/self/maps').read())"
    ).stdout
    assert "libmc2_runtime" in maps and "libtorch" not in maps and "libLLVM" not in maps


def test_pytorch_is_optional():
    program = (
        "import sys; sys.modules['torch'] = None; import mc2; print(mc2.split(2, 1)); mc2.torch"
    )
    result = run(sys.executable, "-c", program)
    assert result.stdout == "[slice(0, 2, None)]\n" and "mc2[torch]" in result.stderr


@pytest.mark.parametrize(
    "first_call",
    [
        "mc2.matmul(x, x).sum().backward(); assert x.grad.tolist() == [[4, 4]] * 2",
        "assert mc2.softmax(x).grad_fn",
        "assert torch.compile(mc2.matmul, backend='eager', fullgraph=True)(x, x).sum() == 8",
        "assert torch.compile(mc2.softmax, backend='eager')(x).sum() == 2",
    ],
    ids=["gradient", "no-gradient", "compiled", "compiled-with-a-break"],
)
def test_the_first_tracked_call_loads_the_pytorch_layer(first_call):
    program = f"""if True:
        import sys, mc2, torch
        x = torch.ones(2, 2)
        mc2.matmul(x, x)
        assert "mc2.torch" not in sys.modules
        x.requires_grad_()
        {first_call}
    """
    succeeds(sys.executable, "-c", program)


def test_mc2_generate_starts_without_pytorch():
    program = (
        "import sys; sys.modules['torch'] = None; "
        "from mc2._generate.command import main; sys.exit(main())"
    )
    assert "--prompt" in succeeds(sys.executable, "-c", program, "--help").stdout
    result = run(sys.executable, "-c", program, "model", "--prompt", "Hi")
    assert result.returncode == 1 and "pip install 'mc2[generate]'" in result.stderr


def test_the_package_is_installed_with_its_types_and_programs():
    package = importlib.resources.files("mc2")
    assert Path(package).is_relative_to(sys.prefix)
    assert (package / "py.typed").is_file() and (package / "_core.pyi").is_file()
    for program in ("mc2-generate", "mc2-info", "mc2-opt", "mc2-run", "ops-compile"):
        assert succeeds(Path(sys.executable).with_name(program), "--help").stdout


if __name__ == "__main__":
    for name in sys.argv[1:]:
        importlib.import_module("llvmlite.binding" if name == "llvmlite" else name)
    for name in sys.argv[1:]:
        globals()[f"compile_with_{name}"]()


def test_threads_may_make_the_first_call_together():
    program = """if True:
        import concurrent.futures, threading, mc2, numpy
        start, x = threading.Barrier(8), numpy.ones((2, 2), "f4")
        def call(_):
            start.wait()
            return mc2.matmul(x, x).sum()
        assert list(concurrent.futures.ThreadPoolExecutor(8).map(call, range(8))) == [8] * 8
    """
    succeeds(sys.executable, "-c", program)
