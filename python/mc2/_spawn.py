"""Starts ranks on this host, for scripts that have no launcher."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from . import _core
from ._communicator import Communicator
from ._errors import InvalidArgumentError, PeerFailedError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

Result = TypeVar("Result")

MAX_RANKS = 128
# After a rank has failed, the others have this long to say what they saw.
_GRACE_SECONDS = 2.0
_OF_LAUNCHERS = ("OMPI_COMM_WORLD_", "PMI_", "TORCHELASTIC_", "SLURM_PROCID", "MC2_ROOT")
# It can import mc2 only once it has its parent's path.
_RANK_PROGRAM = """
import sys
from multiprocessing.connection import Connection
parent = Connection(int(sys.argv[1]))
sys.path[:], sys.argv[:] = parent.recv()
from mc2._spawn import serve
serve(parent)
"""


def _job_environment(ranks: int) -> dict[str, str]:
    """As torchrun has it, so that torch.distributed works too."""
    import secrets
    import socket

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    share = str(max(1, _core.usable_cores() // ranks))
    # The ranks are a job of their own, whatever job this process is in.
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(_OF_LAUNCHERS)
    }
    return (
        {"OMP_NUM_THREADS": share, "MC2_NUM_THREADS": share}
        | inherited
        | {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
        | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        | {"MC2_JOB_TOKEN": secrets.token_hex(16)}
    )


class _Rank:
    def __init__(self, number: int, environment: dict[str, str]) -> None:
        import subprocess
        from multiprocessing import Pipe

        self.number = number
        self.connection: Connection[Any, Any]
        self.connection, theirs = Pipe()
        with theirs:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                [sys.executable, "-c", _RANK_PROGRAM, str(theirs.fileno())],
                env=environment | {"RANK": str(number), "LOCAL_RANK": str(number)},
                pass_fds=[theirs.fileno()],
            )

    def begin(self, work: bytes) -> None:
        try:
            self.connection.send((sys.path, sys.argv))
            self.connection.send_bytes(work)
        except OSError:
            pass  # It has died, which `outcome` reports.

    def outcome(self) -> tuple[BaseException | None, Any]:
        try:
            error, value = self.connection.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            how = f"signal {-status}" if status < 0 else f"status {status}"
            return PeerFailedError(f"rank {self.number} ended with {how} before it returned"), None
        if error is not None:
            error.add_note(f"on rank {self.number}:\n{value}")
        return error, value

    def end(self, patience: float) -> None:
        import subprocess

        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.connection.close()


def _collect(ranks: list[_Rank]) -> list[Any]:
    from multiprocessing.connection import wait

    results: list[Any] = [None] * len(ranks)
    errors: list[BaseException] = []
    waiting: dict[Any, _Rank] = {rank.connection: rank for rank in ranks}
    deadline = float("inf")
    while waiting and time.monotonic() < deadline:
        # A rank's forked child may keep its connection open after it has died.
        dead = [each for each, rank in waiting.items() if rank.process.poll() is not None]
        ready = wait(list(waiting), timeout=0.1)
        for connection in {*ready, *dead}:
            rank = waiting.pop(connection)
            if connection not in ready:
                rank.connection.close()
            error, results[rank.number] = rank.outcome()
            if error is not None:
                errors.append(error)
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
    if errors:
        # The cause comes before what the others made of it.
        raise min(errors, key=lambda e: isinstance(e, PeerFailedError) + hasattr(e, "__notes__"))
    return results


def spawn(fn: Callable[..., Result], n: int, args: Sequence[Any] = ()) -> list[Result]:
    """Runs `fn(comm, *args)` in `n` new processes, and returns their results in rank order.

    If `fn` has no parameter for the communicator, it can call `Communicator.from_env`. It may
    be a closure; it and `args` are copied. An exception of one rank ends all, and is raised here.
    """
    import cloudpickle

    if not 1 <= n <= MAX_RANKS:
        raise InvalidArgumentError(f"n is {n}, but a job has 1 to {MAX_RANKS} ranks")
    work = cloudpickle.dumps((fn, tuple(args)))
    environment = _job_environment(n)
    ranks: list[_Rank] = []
    patience = 0.0
    try:
        for number in range(n):
            ranks.append(_Rank(number, environment))
        for rank in ranks:
            rank.begin(work)
        results = _collect(ranks)
        patience = 30.0  # For their files and exit handlers.
        return results
    finally:
        for rank in ranks:
            rank.end(patience)


def _takes_communicator(fn: Callable[..., Any], args: Sequence[Any]) -> bool:
    import inspect

    try:
        inspect.signature(fn).bind(None, *args)
    except TypeError:
        return False
    return True


def serve(parent: "Connection[Any, Any]") -> None:
    """The life of a rank."""
    import pickle
    import threading
    import traceback

    import cloudpickle

    def end_with_parent() -> None:
        parent.poll(None)
        os._exit(1)

    os.set_inheritable(parent.fileno(), False)
    work = parent.recv_bytes()
    threading.Thread(target=end_with_parent, daemon=True).start()
    comm = None
    try:
        fn, args = pickle.loads(work)
        if _takes_communicator(fn, args):
            comm = Communicator.from_env("spawn")
            args = (comm, *args)
        reply = cloudpickle.dumps((None, fn(*args)))
    except BaseException as error:
        trace = traceback.format_exc()
        try:
            reply = cloudpickle.dumps((error, trace))
            pickle.loads(reply)
        except Exception:
            reply = pickle.dumps((RuntimeError(repr(error)), trace))
    sys.stdout.flush()
    sys.stderr.flush()
    parent.send_bytes(reply)
