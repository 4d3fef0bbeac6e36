"""Starts the programs that come inside the package."""

import os
import signal
import sys

from ._library import PACKAGE


def _become(name: str) -> None:
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    program = str(PACKAGE / "bin" / name)
    os.execv(program, [program, *sys.argv[1:]])


def mc2_info() -> None:
    _become("mc2-info")


def mc2_opt() -> None:
    _become("mc2-opt")


def mc2_run() -> None:
    _become("mc2-run")


def ops_compile() -> None:
    _become("ops-compile")
