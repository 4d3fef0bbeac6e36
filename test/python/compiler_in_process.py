"""Libraries that are rebuilt, and compilations that meet a fork or Ctrl-C."""

# REQUIRES: python-package
# RUN: %pytest %s

import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import mc2
import numpy as np
import pytest
from programs import succeeds

THREE = np.array([3], np.float32)


def source(op, name="f"):
    return f"""func.func @{name}(%x: tensor<?xf32>) -> tensor<?xf32> {{
  %y = arith.{op} %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}}
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(op):
    Path("op.mlir").write_text(source(op))
    succeeds("ops-compile", "op.mlir", "--target=generic", "-o", "libop.so")


def test_a_rebuilt_library_runs_beside_the_old_one():
    libraries = []
    for op in "addf", "mulf", "subf":
        build(op)
        libraries += [mc2.load("libop.so"), mc2.load("./libop.so")]
    assert [each.f(THREE)[0] for each in libraries] == [6, 6, 9, 9, 0, 0]


def test_a_library_that_was_changed_in_place_is_refused():
    build("addf")
    mc2.load("libop.so")
    with open("libop.so", "ab") as file:
        file.write(b"more")
    with pytest.raises(ValueError, match=r"'libop.so' was changed in place while this process"):
        mc2.load("libop.so")


def compile_in_child():
    sys.exit(int(mc2.jit(source("mulf"), options=["--cache-mb=0"]).f(THREE)[0]))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_can_compile_whenever_it_was_forked():
    done = threading.Event()

    def keep_compiling():
        for count in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            mc2.jit(source("addf", f"f{count}"), options=["--cache-mb=0"])

    thread = threading.Thread(target=keep_compiling)
    thread.start()
    try:
        for count in range(60):
            time.sleep(count % 10 / 1000)
            child = multiprocessing.get_context("fork").Process(target=compile_in_child)
            child.start()
            child.join(60)
            status = child.exitcode
            child.kill()
            assert status == 9
    finally:
        done.set()
        thread.join()


INTERRUPTED = """
import signal, sys, threading, time, mc2
signal.signal(signal.SIGINT, signal.default_int_handler)
mc2.jit({small!r})
print(flush=True)
try:
    mc2.jit("slow.mlir", options=["--cache=cache", *sys.argv[1:]])
except KeyboardInterrupt:
    while threading.active_count() > 1:
        time.sleep(0.01)
    print("stopped; then", *mc2.jit({small!r}, options=["-O1"]).ops)
"""
MATMUL = """func.func @f{}(%x: !M, %w: !M) -> !M {{
  %y = mc2.matmul %x, %w : !M, !M -> !M
  return %y : !M
}}
"""
SLOW = {
    "passes": "!M = tensor<?x?xf32>\n" + "".join(map(MATMUL.format, range(400))),
    "clang": "func.func private @g(f32) -> f32\n" + source("addf"),
}


@pytest.mark.parametrize("part", SLOW)
def test_ctrl_c_ends_a_compilation(part):
    Path("slow.mlir").write_text(SLOW[part])
    os.mkfifo("endless.h")
    Path("slow.c").write_text('#include "endless.h"\n')
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED.format(small=source("addf")), "slow.c"],
        env=os.environ | {"TMPDIR": os.getcwd()},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=15)[0] == "stopped; then f\n"
        finally:
            process.kill()
    assert sorted(os.listdir()) == ["endless.h", "slow.c", "slow.mlir"]
