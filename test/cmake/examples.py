"""The tutorial and the examples work from a moved prefix, with our trees hidden."""

# REQUIRES: network-namespaces
# RUN: %python %s %{source} %{build} %cc

import re
import sys
import tempfile
from pathlib import Path

from programs import succeeds

source, build, cc = sys.argv[1:]
(TUTORIAL,) = re.findall(
    r"```sh\n(.*?)```", Path(source, "docs/guide/tutorial.md").read_text(), re.S
)
OTHERS = """
examples=$P/share/doc/MC2/examples
export PKG_CONFIG_PATH=$P/lib/pkgconfig LD_LIBRARY_PATH=$P/lib XDG_CACHE_HOME=$PWD/cache
$CC "$examples/hccl_example.c" $(pkg-config --cflags --libs mc2-hccl) -pthread -o hccl
$CC "$examples/jit_example.c" $(pkg-config --cflags --libs mc2-jit) -o jit
MC2_DEVICE_COUNT=2 ./hccl
./jit
"$P/bin/ops-compile" "$examples/transformer_block.mlir" --emit=buffers -o block.mlir
"""
HIDE = """
mount -t tmpfs none "$BUILD" && mount -t tmpfs none "$SOURCE"
test ! -e "$SOURCE/README.md"
cd "$P/.."
"""

with tempfile.TemporaryDirectory() as folder:
    succeeds("cmake", "--install", build, "--prefix", f"{folder}/first")
    prefix = Path(folder, "first").rename(f"{folder}/moved")
    variables = {"P": str(prefix), "CC": cc, "SOURCE": source, "BUILD": build}
    variables["PATH"] = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    command = "unshare", "--mount", "sh", "-ec", HIDE + TUTORIAL + OTHERS
    printed = succeeds(*command, **variables).stdout

for line in "Passed: 1", "y: 4x2 f32, digest", "rank 1: mean gradient", "of 2 rows is 15 6540":
    assert line in printed, printed
