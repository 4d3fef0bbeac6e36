"""Ranks as processes that use the C API, for tests that kill and stop them."""

import ctypes
import hashlib
import multiprocessing
import os
import time
import uuid
from dataclasses import dataclass

import numpy as np

OK, INVALID_ARGUMENT, OUT_OF_MEMORY, TIMEOUT, PEER_FAILED = range(5)
LINK_FAILED = 7

libraries = os.environ["MC2_TEST_LIBRARIES"]
runtime = ctypes.CDLL(f"{libraries}/libmc2_runtime.so")
runtime.mc2_last_error.restype = ctypes.c_char_p


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("dims", ctypes.c_int32),
        ("sizes", ctypes.c_int64 * 6),
        ("strides", ctypes.c_int64 * 6),
        ("packed", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
    ]


@dataclass
class Outcome:
    status: int
    message: str
    ended: float
    seconds: float
    value: object = None


def attempt(function, *arguments):
    start = time.monotonic()
    status = function(*arguments)
    now = time.monotonic()
    message = runtime.mc2_last_error().decode() if status else ""
    return Outcome(status, message, now, now - start)


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


class Rank:
    """Lives in a rank's process. The test calls its methods through a Process."""

    def __init__(self, rank, size):
        self.rank, self.size = rank, size
        self.comm = ctypes.c_void_p()

    def join(self, job):
        place = ctypes.byref(self.comm)
        arguments = job.encode(), self.rank, self.size, None, place
        return attempt(runtime.mc2_comm_create, *arguments)

    def from_launcher(self):
        return attempt(runtime.mc2_comm_create_from_launcher, None, None, ctypes.byref(self.comm))

    def from_table(self, path):
        arguments = path.encode(), self.rank, None, None, ctypes.byref(self.comm)
        return attempt(runtime.mc2_comm_create_from_table, *arguments)

    def leave(self):
        start = time.monotonic()
        runtime.mc2_comm_destroy(self.comm)
        self.comm = ctypes.c_void_p()
        return time.monotonic() - start

    def counters(self):
        """Link failures, retries and reruns."""
        values = [ctypes.c_int64() for _ in range(3)]
        for counter, value in enumerate(values):
            runtime.mc2_comm_get_counter(self.comm, counter, ctypes.byref(value))
        return [value.value for value in values]

    def layer(self, rows=40, op="matmul_all_reduce", library=None, delay=0):
        """Runs this rank's share of one layer. The value is the digest of y."""
        random = np.random.default_rng(rows)
        x = random.standard_normal((rows, 600), np.float32)
        w = random.standard_normal((600, 500), np.float32)
        y = np.zeros((rows, 500), np.float32)
        if op != "matmul":
            x = np.array_split(x, self.size, axis=1)[self.rank].copy()
            w = np.array_split(w, self.size)[self.rank].copy()
        views = [ctypes.pointer(Tensor(a.ctypes.data, 0, 2, a.shape)) for a in (x, w, y)]
        tensors = (ctypes.POINTER(Tensor) * 5)(*views[:2], None, None, views[2])
        opened = library
        if not isinstance(library, ctypes.c_void_p):
            opened = ctypes.c_void_p()
            path = (library or f"{libraries}/libmc2_ops.so").encode()
            assert runtime.mc2_library_open(path, ctypes.byref(opened)) == OK
        time.sleep(delay)
        comm = None if op == "matmul" else self.comm
        outcome = attempt(runtime.mc2_call, opened, op.encode(), comm, tensors, 5)
        outcome.value = digest(y)
        return outcome

    def layers(self, seconds=1e9, rows=40):
        """Until one fails, or rank 0 has had enough. The value is all digests."""
        digests, end = set(), time.monotonic() + seconds
        more = ctypes.c_int32(1)
        while more:
            outcome = self.layer(rows)
            if outcome.status == OK:
                digests.add(outcome.value)
                more = ctypes.c_int32(time.monotonic() < end)
                arguments = self.comm, ctypes.byref(more), ctypes.c_int64(1), 6, 0
                outcome = attempt(runtime.mc2_broadcast, *arguments)
            if outcome.status != OK:
                break
        outcome.value = digests
        return outcome


def serve(pipe, rank, size, variables, prepare):
    ctypes.CDLL(None).prctl(1, 9)  # Dies with the test, however that ends.
    os.environ.update(variables)
    if prepare:
        prepare(rank)
    state = Rank(rank, size)
    while True:
        function, arguments, keywords = pipe.recv()
        pipe.send(function(state, *arguments, **keywords))


class Process:
    def __init__(self, rank, size, variables, prepare=None):
        self.pipe, theirs = multiprocessing.Pipe()
        arguments = theirs, rank, size, variables, prepare
        self.process = multiprocessing.Process(target=serve, args=arguments)
        self.process.start()
        theirs.close()
        self.pid = self.process.pid

    def start(self, function, *arguments, **keywords):
        """Has the rank call function(Rank, ...)."""
        self.pipe.send((function, arguments, keywords))

    def result(self):
        assert self.pipe.poll(120), f"process {self.pid} hangs"
        return self.pipe.recv()

    def call(self, function, *arguments, **keywords):
        self.start(function, *arguments, **keywords)
        return self.result()

    def kill(self):
        """Returns when it was done."""
        now = time.monotonic()
        self.process.kill()
        self.process.join()
        return now


class Job(list):
    """Processes, which are killed at the end. A variable may be a function of
    the rank."""

    def __init__(self, size=4, prepare=None, **variables):
        for rank in range(size):
            own = {k: str(v(rank) if callable(v) else v) for k, v in variables.items()}
            self.append(Process(rank, size, own, prepare))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self:
            process.kill()

    def without(self, rank):
        return self[:rank] + self[rank + 1 :]

    def join(self):
        succeed(on(self, Rank.join, uuid.uuid4().hex))
        return self


def log_to(prefix):
    """Prepares ranks to write their standard error to a file each."""
    return lambda rank: os.dup2(
        os.open(f"{prefix}{rank}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2
    )


def start(processes, function, *arguments, **keywords):
    for process in processes:
        process.start(function, *arguments, **keywords)


def results(processes):
    return [process.result() for process in processes]


def on(processes, function, *arguments, **keywords):
    start(processes, function, *arguments, **keywords)
    return results(processes)


def succeed(outcomes):
    """Returns the value, which all ranks must share."""
    assert all(outcome.status == OK for outcome in outcomes), outcomes
    assert all(outcome.value == outcomes[0].value for outcome in outcomes), outcomes
    return outcomes[0].value


def fail(outcomes, status, *texts):
    for outcome in outcomes:
        assert outcome.status == status, outcome
        assert all(text in outcome.message for text in texts), (texts, outcome)


def expected_layer(rows=40):
    """The digest on one rank, in a process of its own."""
    with Job(1) as job:
        return succeed(on(job, Rank.layer, rows, "matmul"))


def run_tests(namespace):
    for name, test in list(namespace.items()):
        if name.startswith("test_"):
            print(name, flush=True)
            test()
