"""The JIT's bits, messages and cache."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s %{source}/ops/matmul_all_reduce.mlir

import ctypes
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ranks import INVALID_ARGUMENT, OK, Job, expected_layer, libraries, on, run_tests, succeed

OP = sys.argv[1]
LAYER = expected_layer()
jit = ctypes.CDLL(f"{libraries}/libmc2_jit.so")
jit.mc2_jit_messages.restype = ctypes.c_char_p


def compile_op(path, source, *options):
    library = ctypes.c_void_p()
    strings = (ctypes.c_char_p * (len(options) + 1))(*map(str.encode, options))
    text = source and source.encode()
    status = jit.mc2_jit_compile(path.encode(), text, strings, ctypes.byref(library))
    return status, jit.mc2_jit_messages().decode(), library


def compile_and_run(rank, *options):
    status, messages, library = compile_op(OP, None, "-DDTYPE=f32", *options)
    assert status == OK, messages
    outcome = rank.layer(library=library)
    outcome.message += messages
    return outcome


def in_new_processes(*options, count=1, prepare=None):
    """Returns the messages."""
    with Job(count, prepare).join() as job:
        outcomes = on(job, compile_and_run, *options)
    assert succeed(outcomes) == LAYER
    return "".join(outcome.message for outcome in outcomes)


def entries(folder):
    return sorted(Path(folder).glob("llvmcache-*"))


def test_eight_processes_fill_one_cache_which_survives_damage():
    assert in_new_processes("--cache=shared", count=8) == ""
    (entry,) = entries("shared")
    whole, identity = entry.read_bytes(), entry.stat().st_ino
    in_new_processes("--cache=shared")
    assert entry.stat().st_ino == identity, "a hit must not compile again"

    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in b"", whole[:5], whole[:middle], flipped:
        entry.write_bytes(damaged)
        assert in_new_processes("--cache=shared") == ""
        assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_gives_a_warning():
    def fill_the_disk(_):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))

    def compile_only(folder, prepare=None):
        with Job(1, prepare) as job:
            return job[0].call(compile_without_running, f"--cache={folder}")

    assert "warning: cannot add to the cache" in in_new_processes("--cache=/proc/none")
    status, messages = compile_only("full", fill_the_disk)
    assert status == OK and "File too large" in messages, messages
    assert entries("full") == []


def compile_without_running(_, *options):
    return compile_op(OP, None, "-DDTYPE=f32", *options)[:2]


def test_the_key_covers_includes_options_and_targets():
    Path("op.mlir").write_text(Path(OP).read_text())
    types = Path(OP).with_name("types.inc").read_text()
    with Job(1) as job:
        for count, (text, options) in enumerate(
            (
                (types, []),
                (types.replace("-0.0", "1.0"), []),
                (types + "#define AICORE_EXCEPTION_RESTART\n", []),
                (types, ["-O1"]),
            ),
            start=1,
        ):
            Path("types.inc").write_text(text)
            job[0].call(compile_local, "--cache=keys", *options)
            assert len(entries("keys")) == count
    in_new_processes("--cache=keys", "--target=generic,avx2")
    assert len(entries("keys")) == 5


def compile_local(_, *options):
    status, messages, _ = compile_op("op.mlir", None, "-DDTYPE=f32", *options)
    assert status == OK, messages


def test_the_cache_is_bounded_and_can_be_off():
    Path("small").mkdir()
    Path("small/llvmcache-old").write_bytes(bytes(1 << 20))
    Path("small/notes.txt").write_text("not ours")
    os.utime("small/llvmcache-old", (1, 1))
    in_new_processes("--cache=small", "--cache-mb=1")
    (entry,) = entries("small")
    assert entry.name != "llvmcache-old" and Path("small/notes.txt").exists()
    in_new_processes("--cache=off", "--cache-mb=0")
    assert not Path("off").exists()


def compile_on_threads(rank):
    def work(number):
        options = "-DDTYPE=f32", "--cache-mb=0", f"-DUNUSED={number % 3}"
        return compile_op(OP, None, *options)[2].value

    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(work, range(6)))
    assert found[:3] == found[3:] and len(set(found)) == 3
    return [rank.layer(library=ctypes.c_void_p(library)) for library in found]


def test_threads_compile_at_once():
    with Job(1).join() as job:
        assert succeed(job[0].call(compile_on_threads)) == LAYER


def test_a_kernel_can_be_specialised_on_its_weights():
    assert in_new_processes("--cache=fixed", "--shape=w=600x500") == ""
    with Job(1).join() as job:
        (outcome,) = on(job, compile_and_run, "--cache=fixed", "--shape=w=600x499")
    assert "the op was compiled for 499" in outcome.message, outcome


def test_the_key_covers_element_functions():
    source = Path(OP).parents[1] / "examples/custom_op/capped_layer.mlir"
    for count, factor in enumerate([2, 3], start=1):
        Path("cap.c").write_text(f"float softCap(float x) {{ return {factor} * x; }}")
        for _ in range(2):
            with Job(1) as job:
                job[0].call(compile_with_elements, str(source))
            assert len(entries("elements")) == count


def compile_with_elements(_, source):
    status, messages, _ = compile_op(source, None, "-DDTYPE=f32", "--cache=elements", "cap.c")
    assert status == OK, messages


def compile_with_stop_flag(_):
    flag = ctypes.c_int(1)
    jit.mc2_jit_set_stop_flag(ctypes.byref(flag))
    stopped = compile_without_running(None, "--cache=100%")
    flag.value = 0
    return stopped, entries("100%"), compile_without_running(None, "--cache=100%")


def test_a_stopped_compilation_leaves_nothing_in_the_cache():
    aborted = 8, "error: the compilation was stopped\n"
    with Job(1) as job:
        assert job[0].call(compile_with_stop_flag) == (aborted, [], (OK, ""))
    assert len(entries("100%")) == 1


def test_errors_are_returned_with_their_place():
    for path, source, options, message in (
        ("a.mlir", "func.func @f() {\n  mc2.nope\n}", [], "a.mlir:2:3: error: custom op"),
        ("a.mlir", "\n#error no\n", [], "a.mlir:2:2: error: no\n"),
        ("absent.mlir", None, [], "absent.mlir"),
        ("a.txt", "x", [], "must end in .mlir"),
        (OP, None, ["-E"], "no option that chooses an output"),
        (OP, None, ["--cache-mb=-1"], "--cache-mb is '-1'"),
        (OP, None, ["--fast"], "unknown option '--fast'"),
    ):
        status, messages, library = compile_op(path, source, "--cache=errors", *options)
        assert (status, library.value) == (INVALID_ARGUMENT, None)
        assert message in messages, messages


run_tests(globals())
