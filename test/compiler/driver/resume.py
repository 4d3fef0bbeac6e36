"""The compiler takes each bundled op up again from the stage that it printed.

Argument: the checkout.
"""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s %{source}

import sys
from pathlib import Path

from programs import run, succeeds

sources = sorted(Path(sys.argv[1], "ops").glob("*.mlir"))
assert sources
for source in sources:
    options = "-DDTYPE=bf16", "-DAICORE_EXCEPTION_RESTART"
    succeeds("ops-compile", source, *options, "--emit=overlapped", "-o", "stage.mlir")
    scheduled = succeeds("ops-compile", "stage.mlir", "--emit=scheduled").stdout
    assert "mc2.target" in scheduled, source

# The check that a resumed stage skips still holds for a source.
Path("read.mlir").write_text("""
!M = tensor<?x?xf32>
func.func @f(%comm: !mc2.comm, %x: !M) -> (!M, !M {mc2.optional}) {
  %whole = mc2.all_gather %x across(%comm) : !M -> !M
  %y = arith.addf %whole, %whole : !M
  return %y, %whole : !M, !M
}
""")
refused = run("ops-compile", "read.mlir", "--emit=overlapped")
assert refused.returncode == 2, refused
assert "reads a result that is marked mc2.optional" in refused.stderr, refused.stderr
