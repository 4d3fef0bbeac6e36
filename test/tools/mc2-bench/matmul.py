"""The benchmark checks its results and reports each case. Times are not judged."""

# REQUIRES: benchmark-peers
# RUN: %python %s

import json

from programs import refuses, succeeds

results = json.loads(succeeds("mc2-bench", "matmul", "--quick", "--json").stdout)
for result in results:
    assert set(result) == {"case", "ours_ms", "peer", "peer_ms"}, result
    assert result["ours_ms"] > 0 and result["peer_ms"] > 0, result
# Whether a peer takes part in bf16 depends on the CPU.
peers = [result["peer"] for result in results if " f32 " in result["case"]]
assert peers == 8 * ["oneDNN", "OpenBLAS"], results

assert "unknown suite 'gemm'" in refuses("mc2-bench", "gemm")
