"""NVIDIA's ptxas assembles every bundled kernel: ptxas.py SOURCE BUILD [--write].

The kernels of the plain matmuls do not spill, no other spills more than a few registers, and the
manual's table of the kernels is current.
"""

# REQUIRES: ptxas, cuda-standin
# RUN: %python %s %{source} %{build}

import os
import re
import sys
import tempfile
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cuda_kernels import launches_in, modules_in
from programs import succeeds
from tensors import as_arguments

source, build = (Path(each).resolve() for each in sys.argv[1:3])
MODULES = modules_in(build / "lib/libmc2_ops.so")
PAGE = source / "docs/reference/generated/cuda-kernels.md"
# The shared memory of a multiprocessor, in KB.
ARCHITECTURES = {"sm_80": 164, "sm_90": 228}
PLAIN_MATMULS = modules_in(build / "ops/mc2_ops.dir/matmul.o")
# On sm_80, the f32 tiles of fused and grouped ops lack two registers.
MOST_SPILLED = {("matmul_tiled", "sm_80"): 8}

Usage = namedtuple("Usage", "registers spilled_bytes")


def runs_on(ptx, architecture):
    return architecture == "sm_90" or ".target sm_90a" not in ptx


def assemble(ptx, architecture):
    architecture = "sm_90a" if ".target sm_90a" in ptx else architecture
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as file:
        print(ptx, file=file, flush=True)
        command = "ptxas", "-v", "-Werror", "-arch", architecture, file.name
        said = succeeds(*command, "-o", os.devnull).stderr
    spills = re.findall(r"(\d+) bytes spill stores", said)
    return Usage(int(re.search(r"Used (\d+) registers", said)[1]), sum(map(int, spills)))


def occupancy(registers, launch, shared_kb):
    """The percentage of a multiprocessor's 64 warps that such blocks can fill."""
    warps = -(-launch.threads // 32)
    # Each quarter has 16384 registers, and a warp takes them 256 at a time.
    by_registers = 4 * (16384 // (-(-registers // 8) * 256)) // warps
    # Shared memory comes in units of 128 bytes, and CUDA keeps 1 KB for each block.
    by_shared = shared_kb * 8 // (-(-launch.shared_bytes // 128) + 8)
    return 100 * warps * min(by_registers, by_shared, 64 // warps, 32) // 64


def typical_calls():
    """Each with the kernel that it must launch, and the multiprocessors that make it do so."""

    def ones(*shape):
        return np.ones(shape, np.float16)

    many_rows = {"x": ones(128, 256), "w": ones(256, 256)}
    heads = dict.fromkeys("qkv", ones(1, 2, 64, 128))
    request = {"logits": ones(1, 32000), "seeds": [1], "positions": [1]}
    for dtype in "f32", "bf16":
        yield "matmul", dtype, "many rows", "matmul_tiled", 1, many_rows
    for rows in 1, 8:
        few_rows = {"x": ones(rows, 4096), "w": ones(4096, 1024)}
        yield "matmul", "bf16", f"{rows}×4096×1024", "matmul_s", 108, few_rows
    yield "tensor_core_matmul", "bf16", "many rows", "matmul_tensor_tiled", 1, many_rows
    yield "tensor_core_matmul", "bf16", "8×4096×1024", "matmul_tensor_streamed", 132, few_rows
    yield "rms_norm", "bf16", "4096 columns", "rows", 108, {"x": ones(8, 4096), "gamma": ones(4096)}
    yield "softmax", "f32", "4096 columns", "rows", 108, {"x": ones(8, 4096)}
    yield "gelu", "bf16", "any size", "elements", 108, {"x": ones(8, 4096)}
    yield "attention", "bf16", "heads of 128", "attention", 108, heads
    yield "sample", "f32", "32000 tokens", "sample", 108, request


def rows_of_calls(usages):
    for op, dtype, sizes, kernel, multiprocessors, tensors in typical_calls():
        Path("log").unlink(missing_ok=True)
        command = "mc2-run", op, "--target", "cuda", "--dtype", dtype, *as_arguments(**tensors)
        succeeds(*command, STANDIN_LOG="log", STANDIN_MULTIPROCESSORS=str(multiprocessors))
        launch = next(each for each in launches_in("log") if each.name.startswith(kernel))
        row = [f"`{op}`, {dtype}, {sizes}", f"`{launch.name}`", launch.threads, launch.shared_bytes]
        for architecture, shared_kb in ARCHITECTURES.items():
            if usage := usages.get((launch.checksum, architecture)):
                row += [usage.registers, f"{occupancy(usage.registers, launch, shared_kb)}%"]
            else:
                row += ["", ""]
        yield row


def rows_of_kinds(usages):
    for name in sorted({module.name for module in MODULES.values()}):
        checksums = [checksum for checksum, module in MODULES.items() if module.name == name]
        row = [f"`{name}`", len(checksums)]
        for architecture in ARCHITECTURES:
            if (checksums[0], architecture) not in usages:
                row += ["", ""]
                continue
            registers, spills = zip(
                *(usages[each, architecture] for each in checksums), strict=True
            )
            row += [" to ".join(map(str, sorted({min(registers), max(registers)}))), max(spills)]
        yield row


def table(titles, titles_for_each, rows):
    titles += [f"{title}, {each}" for each in ARCHITECTURES for title in titles_for_each]
    lines = [f"| {' | '.join(map(str, row))} |" for row in [titles, *rows]]
    return "\n".join([lines[0], "|-" * len(titles) + "|", *lines[1:]])


def page(usages):
    version = re.search(r"V([\d.]+)", succeeds("ptxas", "--version").stdout)[1]
    calls = ["Call", "Kernel", "Threads", "Shared bytes"], ["Registers", "Occupancy"]
    kinds = ["Kernel", "Variants"], ["Registers", "Most bytes spilled"]
    return f"""<!-- Generated by `tools/dev docs`; do not edit. -->
# The CUDA kernels

Registers and spills are from ptxas {version}, and threads and shared memory from launches on the
stand-in driver. Occupancy is calculated from those, and is the share of a multiprocessor's 64 warps
that can be resident. A card's driver has its own ptxas. The kernels for tensor cores need sm_90.

## Typical calls

{table(*calls, rows_of_calls(usages))}

## All kernels of the bundled ops

{table(*kinds, rows_of_kinds(usages))}
"""


keys = [
    (checksum, architecture)
    for checksum, module in MODULES.items()
    for architecture in ARCHITECTURES
    if runs_on(module.ptx, architecture)
]
with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
    results = pool.map(lambda key: assemble(MODULES[key[0]].ptx, key[1]), keys)
    usages = dict(zip(keys, results, strict=True))

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    text = page(usages)
if "--write" in sys.argv:
    PAGE.write_text(text)

spilling = {
    (MODULES[checksum].name, architecture, usage)
    for (checksum, architecture), usage in usages.items()
    if usage.spilled_bytes > MOST_SPILLED.get((MODULES[checksum].name, architecture), 0)
}
assert not spilling, spilling
assert PLAIN_MATMULS
for checksum, module in PLAIN_MATMULS.items():
    assert not any(usages[checksum, each].spilled_bytes for each in ARCHITECTURES), module.name
# A launch sizes only shared memory that is external.
for module in MODULES.values():
    assert not re.search(r"^\.shared", module.ptx, re.M), module.name
# As a control, a tile cannot fit the registers that a block of 1024 threads leaves it.
tiled = next(module.ptx for module in MODULES.values() if module.name == "matmul_tiled")
assert assemble(re.sub(r"\.maxntid \d+", ".maxntid 1024", tiled), "sm_80").spilled_bytes
assert PAGE.read_text() == text, f"{PAGE.name} is outdated; run tools/dev docs"
