"""The manylinux wheel compiles and runs ops where the system has neither LLVM nor our libraries."""

# REQUIRES: python-package, network-namespaces
# RUN: env SOURCE=%{source} %pytest %s

import os
import sys
from pathlib import Path

from programs import run, succeeds

SOURCE = Path(os.environ["SOURCE"])
HIDE = """
for file in /usr/lib/*-linux-gnu/lib{LLVM,MLIR,clang-cpp,fmt,zip,z3}*.so.*; do
  [[ ! -e $file || -L $file ]] || mount --bind /dev/null "$file"
done
mount -t tmpfs none /usr/lib/llvm-22
"""
COMPILED = """
import mc2, torch, triton
layer, x = torch.nn.Sequential(torch.nn.Linear(90, 7), torch.nn.GELU()), torch.randn(5, 90)
with torch.no_grad(), mc2.torch.invariant():
    assert torch.equal(torch.compile(layer, backend="mc2")(x), layer(x))
print(mc2.__file__)
"""
PROGRAMS = """
"$PYTHON" -c "$COMPILED"
"$PYTHON" -c "import numpy as np; np.save('x', np.ones((1, 1), 'f4'))"
site/bin/ops-compile "$EXAMPLE/capped_layer.mlir" "$EXAMPLE/cap.cpp" -o libmine.so
site/bin/mc2-run capped_layer --library ./libmine.so x=x.npy w=x.npy -n 2
"""


def try_out(folder):
    (wheel,) = (SOURCE / folder).glob("*.whl")
    succeeds(sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site", wheel)
    variables = {"PYTHON": sys.executable, "COMPILED": COMPILED, "PYTHONPATH": "site"}
    variables |= {"EXAMPLE": str(SOURCE / "examples/custom_op"), "XDG_CACHE_HOME": os.getcwd()}
    return run("unshare", "--mount", "bash", "-ec", HIDE + PROGRAMS, **variables)


def test_it_needs_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = try_out("build-wheel/dist")
    assert result.returncode == 0, result.stderr
    assert "site/mc2/__init__.py" in result.stdout
    assert "y: 1x1 f32, digest" in result.stdout


def test_the_plain_wheel_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "libfmt" in try_out("build-wheel").stderr
