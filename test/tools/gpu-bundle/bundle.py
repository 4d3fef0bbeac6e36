"""The bundle works on the stand-in after a move, and each of its parts can fail.

Times mean nothing here, and are not judged.
"""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %cc -O1 -shared -fPIC %S/Inputs/cublas.c %{build}/test/cuda/lib/libcuda.so.1 -o libcublas.so
# RUN: %python %s %{source} %{build}

import json
import os
import re
import shutil
import sys
import unittest
from pathlib import Path

from programs import refuses, run, succeeds

SOURCE, BUILD = map(Path, sys.argv[1:])
STANDIN = {"LD_LIBRARY_PATH": str(BUILD / "test/cuda/lib"), "STANDIN_CAPABILITY": "80"}
BUILDER = sys.executable, SOURCE / "tools/gpu-bundle/bundle.py", "--build", BUILD
CUBLAS = "--cublas", Path("libcublas.so").resolve()

Path("table.txt").write_text("matmul f32 stream_lanes=4  # A comment.\n")
succeeds(*BUILDER, "--output", "first", "--schedules", "table.txt")
BUNDLE = Path("first").rename("moved here").resolve()


def run_tiny(part, *options, bundle=BUNDLE, **variables):
    return run(bundle / "run", part, "--tiny", *options, **STANDIN, **variables)


def damaged(name, file, old, new):
    """A copy of the bundle, with a change in one file."""
    bundle = Path(shutil.copytree(BUNDLE, name, copy_function=os.link)).resolve()
    contents = (bundle / file).read_bytes()
    assert old in contents, (file, old)
    (bundle / file).unlink()
    (bundle / file).write_bytes(contents.replace(old, new))
    shutil.copymode(BUNDLE / file, bundle / file)
    return bundle


class Bundle(unittest.TestCase):
    def assert_fails(self, result, *texts):
        self.assertEqual(result.returncode, 1, result)
        self.assertRegex(result.stdout, r"== summary\n\w+ FAILED")
        for text in texts:
            self.assertIn(text, result.stdout + result.stderr)

    def test_checks_pass(self):
        some = (
            r"^(known.* 7x129x33 f32|math routines: pow.*|examples.* f32|.*s: .* bf16) on (G|CG)$"
        )
        result = run_tiny("checks", "--only", some, "--output", "out")
        self.assertEqual(result.returncode, 0, result)
        self.assertRegex(result.stdout, r"== summary\nchecks passed")
        lines = Path("out/checks.txt").read_text().splitlines()
        for line in lines:
            self.assertRegex(line, "^skipped" if "tensor_core" in line else "^passed")
        self.assertIn("needs compute capability 9.0, but the card has 8.0", result.stdout)
        self.assertEqual(len({re.search(r" s  (.*?):", line)[1] for line in lines}), 7)

    def test_checks_cover_every_digest_and_op(self):
        names = run(BUNDLE / "run", "checks", "--list", **STANDIN).stdout
        page = (SOURCE / "docs/reference/numerics.md").read_text()
        digests = re.findall(r"^(?:known|math).*(?: on G|: all_reduce .* on G+)$", names, re.M)
        self.assertEqual(len(digests), len(re.findall(r"`[0-9a-f]{16}`", page)))
        for kernel in json.loads((BUILD / "lib/mc2_ops.json").read_text())["kernels"]:
            self.assertRegex(names, rf"(?m)^ops.*: {kernel['op']} ")

    def test_another_digest_fails(self):
        bundle = damaged("digest", "numerics.md", b"e30c77bb", b"e30c77bc")
        result = run_tiny("checks", "--only", ": matmul 3x128x5 .* on G$", bundle=bundle)
        self.assert_fails(result, "is e30c77bb0be0e137, not e30c77bc", "2 of 3 checks passed")

    def test_wrong_arithmetic_fails(self):
        bundle = damaged("rounding", "lib/libmc2_ops.so", b"add.rn.f32", b"sub.rn.f32")
        cases = "(matmul|matmul_all_reduce|moe_distribute_combine) 3x141x9.* f32 on C?G$"
        result = run_tiny("checks", "--only", f": {cases}", bundle=bundle)
        self.assert_fails(result, "y is not the CPU's", "\n0 of 7 checks passed")
        result = run_tiny("bench", "--only", "^1x.* f32|rms_norm", *CUBLAS, bundle=bundle)
        self.assert_fails(result, "the bits are not the CPU's", "4 of the measurements failed")

    def test_checks_go_on_after_a_rank_fails(self):
        bundle = damaged("refused", "lib/libmc2_ops.so", b"sqrt.rn.f32", b"sqrt.xx.f32")
        result = run_tiny("checks", "--only", "^ops: (sqrt|sum) .* f32", bundle=bundle)
        self.assert_fails(result, "FAILED ops: sqrt", "1 of 2 checks passed")

    def test_a_slow_check_is_stopped(self):
        slow = "all_to_all_v_grouped_matmul_shared 1300x523x1290 f32 on GGG"
        result = run(BUNDLE / "run", "checks", "--only", slow, "--limit-each", 1, **STANDIN)
        self.assert_fails(result, "it took more than 1 s")

    def test_bench_and_sweep(self):
        result = run(
            BUNDLE / "run", "bench", "sweep", "--tiny", *CUBLAS, "--output", "out", **STANDIN
        )
        self.assertEqual(result.returncode, 0, result)
        for text in "cuBLAS 13.1.2", "f32, M >= 512", "attention prefill", "stream_lanes=4":
            self.assertIn(text, result.stdout)
        for part, count in ("bench", 9), ("sweep", 2):
            entries = json.loads(Path(f"out/{part}.json").read_text())
            self.assertEqual(sum(entry["peer"] == "cuBLAS" for entry in entries), count)
            for entry in entries:
                self.assertGreater(min(entry["ours_ms"], entry["host_ms"], entry["peer_ms"]), 0)

    def test_a_peer_with_tf32_fails(self):
        result = run_tiny("bench", "--only", "^1x.* f32", *CUBLAS, USE_TF32="1")
        self.assert_fails(result, "cuBLAS has a relative error")

    def test_a_schedule_with_other_bits_fails(self):
        library = "sweep/matmul-f32/libstream_lanes=4.so"
        bundle = damaged("schedule", library, b"add.rn.f32", b"sub.rn.f32")
        result = run_tiny("sweep", "--cublas", "none", bundle=bundle)
        self.assert_fails(result, "FAIL  stream_lanes=4", "1.00  default")

    def test_it_carries_its_libraries(self):
        loader = next((BUNDLE / "glibc").glob("ld-linux*"))
        folders = f"{BUNDLE / 'glibc'}:{BUNDLE / 'lib'}"
        for program in (BUNDLE / "bin").iterdir():
            listing = succeeds(loader, "--library-path", folders, "--list", program).stdout
            for path in re.findall(r"=> (.*) \(0x", listing):
                self.assertTrue(Path(path).resolve().is_relative_to(BUNDLE), path)

    def test_it_starts_without_the_systems_c_library(self):
        bundle = damaged("foreign", "bin/mc2-run", b"/ld-linux", b"/no-linux")
        result = run_tiny("checks", "--only", "^ops: sum .* f32", bundle=bundle)
        self.assertEqual(result.returncode, 0, result)
        self.assertIn("with the bundled C library", result.stdout)

    def test_no_card(self):
        result = run(BUNDLE / "run", **STANDIN, STANDIN_CARDS="0")
        self.assertEqual(result.returncode, 1, result)
        self.assertIn("no card can be used", result.stdout)

    def test_bad_usage(self):
        self.assertIn("unknown part 'all'", refuses(BUNDLE / "run", "all"))
        self.assertIn("--limit is 'soon'", refuses(BUNDLE / "run", "--limit", "soon"))
        self.assertIn("name of no case", refuses("mc2-bench-gpu", "--only", "3x3x3"))
        self.assertIn("is not a bundle", run(*BUILDER, "--output", ".").stderr)
        Path("bad.txt").write_text("matmul f32 speed=9\n")
        options = "--output", "bad", "--schedules", "bad.txt", "--no-examples"
        self.assertIn("has no field 'speed'", run(*BUILDER, *options).stderr)


unittest.main(argv=sys.argv[:1])
