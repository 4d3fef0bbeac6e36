"""Ranks that make calls together."""

import itertools
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

from . import _core, _torch_seam
from ._errors import InvalidTypeError

Settings = Mapping[str, str | int | float] | None

_numbers = itertools.count()
_by_name: "weakref.WeakValueDictionary[str, Communicator]" = weakref.WeakValueDictionary()


def _as_list(settings: Settings) -> list[str]:
    return [f"{name}={value}" for name, value in (settings or {}).items()]


class Communicator:
    """Each way of making one returns once all ranks have joined.

    `settings`, such as `{"HCCL_EXEC_TIMEOUT": 60}`, beat the environment. A call that fails
    does so on every rank, and the communicator can then only be closed.
    """

    def __init__(self, job: str, rank: int, size: int, *, settings: Settings = None) -> None:
        """Joins the processes or threads that give the same `job`."""
        self._adopt(_core.Communicator.from_job(job, rank, size, _as_list(settings)))

    def _adopt(self, handle: _core.Communicator) -> Self:
        self._handle = handle
        self.rank: int = handle.rank()
        self.size: int = handle.size()
        #: Stands for it in this process, where only text will do, as in `mc2.npu`.
        self.name: str = f"mc2-{next(_numbers)}"
        _by_name[self.name] = self
        return self

    @classmethod
    def _around(cls, handle: _core.Communicator) -> Self:
        return cls.__new__(cls)._adopt(handle)

    @classmethod
    def from_env(cls, name: str = "", *, settings: Settings = None) -> Self:
        """Joins the ranks of torchrun, mpirun, srun or `mc2.spawn`; without them, it is alone.

        `name` tells apart communicators that are created at the same time.
        """
        return cls._around(_core.Communicator.from_launcher(name, _as_list(settings)))

    @classmethod
    def from_table(
        cls, path: str | os.PathLike[str], rank: int, name: str = "", *, settings: Settings = None
    ) -> Self:
        """Joins the ranks of an HCCL rank table."""
        table = os.fspath(path)
        return cls._around(_core.Communicator.from_table(table, rank, name, _as_list(settings)))

    @classmethod
    def from_torch(cls, process_group: Any = None, *, settings: Settings = None) -> Self:
        """Joins the ranks of a process group, by default all. It carries only the handshake."""
        gather, rank, size = _torch_seam.layer.rendezvous_through(process_group)
        handle = _core.Communicator.with_all_gather(gather, rank, size, _as_list(settings))
        return cls._around(handle)

    def subset(self, ranks: Sequence[int], *, settings: Settings = None) -> Self:
        """Called by the listed ranks alone. A rank's new number is its place in the list."""
        return self._around(self._handle.subset(ranks, _as_list(settings)))

    def barrier(self) -> None:
        self._handle.barrier()

    def check(self) -> None:
        """Raises the communicator's failure, if it has one or if a rank has died."""
        self._handle.check()

    def counters(self) -> dict[str, int]:
        """Failed links, attempts to reconnect, calls run again, and bytes sent to other ranks."""
        names = ("link_failures", "retries", "reruns", "bytes_sent")  # In the order of mc2_counter.
        return {name: self._handle.counter(number) for number, name in enumerate(names)}

    def abort(self, reason: str = "the communicator was aborted") -> None:
        """Fails it on all ranks, which ends their waits. Any thread may call this."""
        self._handle.abort(reason)

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<mc2.Communicator {self.name}: rank {self.rank} of {self.size}>"

    def __deepcopy__(self, memo: object) -> Self:
        """So that a copy of a sharded model stays on the same ranks."""
        return self

    def __reduce__(self) -> str:
        raise InvalidTypeError("a communicator belongs to its process, and cannot be pickled")


def find_by_name(name: str) -> Communicator | None:
    return _by_name.get(name)


def handle_of(comm: Communicator) -> _core.Communicator:
    if not isinstance(comm, Communicator):
        raise InvalidTypeError(f"comm is a {type(comm).__name__}, but must be an mc2.Communicator")
    return comm._handle


@contextmanager
def failing_together(comm: Communicator) -> Iterator[None]:
    """For checks before a call: the other ranks would wait for one that has raised."""
    handle = handle_of(comm)
    try:
        yield
    except Exception as error:
        handle.abort(str(error))
        raise
