"""Traces and logs, and running under a real mpirun."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: mc2-reference f32 300 1000 64 128 . > expected
# RUN: %python %s

import json
import shutil
from pathlib import Path

from programs import refuses, succeeds

files = [f"{name}={name}.npy" for name in ("x", "w", "bias", "residual")]
command = ["mc2-run", "matmul_all_reduce", *files]
expected = Path("expected").read_text()

for ranks in 3, 2:  # The second run replaces the first one's trace.
    assert succeeds(*command, "-n", ranks, MC2_TRACE="trace.json").stdout == expected
events = json.loads(Path("trace.json").read_text())
assert {event["pid"] for event in events} == {0, 1}
names = set()
for rank in 0, 1:
    own = [event for event in events if event["pid"] == rank]
    assert own[0]["args"]["name"].startswith(f"rank {rank} (pid ")
    *phases, call = own[1:]
    assert call["args"]["details"].startswith("call 1, matmul_all_reduce (all-reduce of 300x64")
    assert phases[0]["ts"] == call["ts"]
    assert abs(sum(phase["dur"] for phase in phases) - call["dur"]) < 0.01
    names |= {phase["name"] for phase in phases}
assert names == {"compute", "transfer", "wait"}
assert "cannot write to 'no/trace.json'" in refuses(*command, "-n", 2, MC2_TRACE="no/trace.json")

assert succeeds(*command, "-n", 2).stderr == ""
assert succeeds(*command, "-n", 2, MC2_LOG="info").stderr.count("has joined 2 ranks") == 2
assert "rank 1 finished call 1" in succeeds(*command, "-n", 2, MC2_LOG="DEBUG").stderr
assert succeeds(*command, "-n", 3, HCCL_ALGO="ring").stderr.count("warning") == 1
assert succeeds(*command, "-n", 3, MC2_DETERMINISTIC_LEVEL="1").stdout != expected
strict = {"MC2_DETERMINISTIC_LEVEL": "1", "HCCL_DETERMINISTIC": "strict"}
assert succeeds(*command, "-n", 3, **strict).stdout == expected

if shutil.which("mpirun"):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
    assert succeeds(*mpirun, "-n", 2, *command).stdout == expected
    first, second = (["-n", 1, "-x", f"MC2_SERVER_ID={name}", *command] for name in "ab")
    result = succeeds(*mpirun, *first, ":", *second, MC2_LOG="info")
    assert result.stdout == expected and "1 of them on other servers" in result.stderr
else:
    print("SKIPPED: there is no mpirun")
