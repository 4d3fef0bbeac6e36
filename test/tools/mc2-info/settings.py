"""What mc2-info shows, recommends and warns of."""

# RUN: %python %s %{source}/docs/reference/settings.md

import json
import re
import sys
from pathlib import Path

from programs import refuses, succeeds


def info(**variables):
    return json.loads(succeeds("mc2-info", "--json", **variables).stdout)


plain = info()
assert (plain["exec_timeout_s"], plain["buffer_mb"], plain["retry_max_count"]) == (1836, 200, 1)
assert plain["target"] == plain["targets"][0] and plain["deterministic_level"] == 3
assert info(HCCL_EXEC_TIMEOUT="0")["exec_timeout_s"] == 0
assert info(HCCL_EXEC_TIMEOUT="0.05")["exec_timeout_s"] == 0.05
assert info(HCCL_OP_RETRY_PARAMS="maxcnt:7")["retry_max_count"] == 7
assert info(MC2_DETERMINISTIC_LEVEL="0", HCCL_DETERMINISTIC="true")["deterministic_level"] == 1

table = succeeds(
    "mc2-info", MC2_SOC="ascend910", HCCL_EXEC_TIMEOUT="600", MC2_JOB_TOKEN="s3cret"
).stdout
assert re.search(r"HCCL_EXEC_TIMEOUT +544 +environment, from '600'\n", table), table
assert re.search(r"HCCL_BUFFSIZE +200 +default\n", table), table
assert "s3cret" not in table + json.dumps(info(MC2_JOB_TOKEN="s3cret"))
assert "HCCL_BUFFSIZE is '2G', but must be" in refuses("mc2-info", HCCL_BUFFSIZE="2G")
assert "unknown option '--yaml'" in refuses("mc2-info", "--yaml")

for sizes, megabytes in (
    ("1,2048,4096,bf16", 16),
    ("4, 4097, 8192, FP32", 513),
    ("1,1,1,int8", 1),
    ("2,1024,1024,float16", 4),
):
    assert succeeds("mc2-info", "--recommend-buffer", sizes).stdout == f"{megabytes}\n"
for sizes, cause in (
    ("1,2048,bf16", "must be MICROBATCH,SEQ,HIDDEN,DTYPE"),
    ("1,0,4096,bf16", "SEQ is '0'"),
    ("1,1,1,f8", "DTYPE is 'f8'"),
    ("4294967296,4294967296,2,f32", "has more than"),
):
    assert cause in refuses("mc2-info", "--recommend-buffer", sizes)

for name, warning in (
    ("HCCL_BUFFER_SIZE", "did you mean HCCL_BUFFSIZE?"),
    ("HCLL_EXEC_TIMEOUT", "did you mean HCCL_EXEC_TIMEOUT?"),
    ("hccl_buffsize", "did you mean HCCL_BUFFSIZE?"),
    ("MC2_NUM_THREAD", "did you mean MC2_NUM_THREADS?"),
    ("HCCL_ALGO", "mc2-info lists the settings"),
):
    expected = f"mc2: warning: {name} is ignored; {warning}\n"
    assert succeeds("mc2-info", **{name: "1"}).stderr == expected
    assert succeeds("mc2-info", MC2_LOG="error", **{name: "1"}).stderr == ""
for name in "NCCL_BUFFSIZE", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "CUDA_ROOT", "MPI_ROOT":
    assert succeeds("mc2-info", **{name: "1"}).stderr == "", name

# The page of the manual is the table in the source.
assert succeeds("mc2-info", "--markdown").stdout in Path(sys.argv[1]).read_text()
