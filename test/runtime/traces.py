"""A trace is always JSON, outlasts other processes, and replaces only a trace."""

# RUN: rm -rf %t && mkdir %t && cd %t && %python %s

import json
import resource
import signal
from pathlib import Path

import numpy as np
from disks import can_mount, contents, on_small_disk
from programs import refuses
from ranks import Job, Rank, on, run_tests, succeed
from tensors import as_arguments

GATHER = "mc2-run", "all_gather", "-n2", *as_arguments(x=np.ones((4, 4), "f4"))


def count_calls(path):
    events = json.loads(Path(path).read_text())
    return sum(event["name"] == "matmul_all_reduce" for event in events)


def test_a_trace_is_emptied_only_once_its_processes_have_ended():
    def run_another_job():
        with Job(1, MC2_TRACE="shared.json").join():
            pass

    with Job(2, MC2_TRACE="shared.json").join() as job:
        assert count_calls("shared.json") == 0
        succeed(on(job, Rank.layer))
        run_another_job()
        succeed(on(job, Rank.layer))
        on(job, Rank.leave)
        run_another_job()
        assert count_calls("shared.json") == 4
    run_another_job()
    assert count_calls("shared.json") == 0


def test_other_files_are_refused():
    for text in "mine", '[\n{"ph":"X","name":"from another tool"}\n]\n':
        Path("mine.json").write_text(text)
        said = refuses(*GATHER, MC2_TRACE="mine.json")
        assert "'mine.json' (MC2_TRACE) holds something else than a trace of mc2" in said
        assert Path("mine.json").read_text() == text


def limit_files(_, size):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_limit_on_files_ends_the_trace_and_not_the_job():
    with Job(1, MC2_TRACE="limited.json", MC2_LOG="off").join() as job:
        succeed(on(job, Rank.layer))
        on(job, limit_files, Path("limited.json").stat().st_size + 10)
        for _ in range(2):
            succeed(on(job, Rank.layer))
            assert count_calls("limited.json") == 1


def test_a_full_disk_ends_the_trace_and_not_the_job():
    Path("disk").mkdir()
    for pages in (0, 2) if can_mount() else ():
        result = on_small_disk("disk", pages, *GATHER, "--repeat=50", MC2_TRACE="disk/trace.json")
        assert result.returncode == 0, result
        assert "(MC2_TRACE), so tracing ends: No space left on device" in result.stderr
        traces = [json.loads(text) for text in contents("disk").values()]
        assert [len(events) > 4 for events in traces] == ([True] if pages else [])


run_tests(globals())
