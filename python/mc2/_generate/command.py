"""mc2-generate: its command line, and its ranks."""

import argparse
import importlib.util
import math
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from .. import _core
from .._communicator import Communicator
from .._errors import Error, InvalidArgumentError, NotSupportedError
from .._spawn import MAX_RANKS, spawn

DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}


def _number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        value = kind(text)
        if not low <= value <= high or value == math.inf:
            limits = f"at least {low}, and finite" if high == math.inf else f"{low} to {high}"
            raise argparse.ArgumentTypeError(f"is {text}, but must be {limits}")
        return value

    parse.__name__ = kind.__name__  # For argparse's message.
    return parse


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="mc2-generate",
        description="Continues prompts. A seed and a prompt give the same text in any batch, "
        "on any number of ranks and on any CPU.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face hub, or a folder")
    add(
        "--prompt",
        dest="prompts",
        metavar="TEXT",
        action="extend",
        nargs="+",
        required=True,
        help="several run as one batch",
    )
    add("-n", dest="ranks", type=_number(int, 1, MAX_RANKS), help="1, or those of the launcher")
    add("--seed", metavar="S", type=_number(int, -(2**63), 2**64 - 1), default=0, help="0")
    add("--temperature", metavar="T", type=_number(float, 0), default=1.0, help="1; 0 is greedy")
    add("--top-k", metavar="K", type=_number(int, 0, 2**63 - 1), default=0, help="0, for all")
    add("--top-p", metavar="P", type=_number(float, 0, 1), default=1.0, help="1")
    add("--min-p", metavar="P", type=_number(float, 0, 1), default=0.0, help="0")
    add("--max-new-tokens", metavar="N", type=_number(int, 0), default=64, help="64")
    add("--dtype", choices=DTYPES, default="f32", help="f32")
    add("--weights", choices=("int8", "int4"), help="quantise them as they are loaded")
    add("--eager", action="store_true", help="compile no step: slower, with the same bits")
    add("--chat", action="store_true", help="put each prompt into the model's chat template")
    add("--json", action="store_true", help="list each prompt's text, tokens and logits_digest")
    add("--version", action="version", version=f"%(prog)s {_core.version}")
    return parser.parse_args()


def _run_rank(comm: Communicator, options: argparse.Namespace) -> None:
    # Importing PyTorch takes seconds, and neither --help nor a parent of ranks needs it.
    from .generation import generate

    generate(comm, options)


def _run(options: argparse.Namespace) -> None:
    for package in ("torch", "transformers"):
        if not importlib.util.find_spec(package):
            raise Error(f"{package} is not installed; pip install 'mc2[generate]' brings it")
    if options.ranks is not None and _core.is_in_slurm_shell():
        spawn(_run_rank, options.ranks, [options])
        return
    with Communicator.from_env("mc2-generate") as comm:
        if comm.size > 1 and options.ranks not in (None, comm.size):
            raise InvalidArgumentError(
                f"-n is {options.ranks}, but the launcher started {comm.size} ranks"
            )
        if comm.size > 1 or options.ranks in (None, 1):
            _run_rank(comm, options)
        else:
            spawn(_run_rank, options.ranks, [options])


def main() -> int:
    options = _parse_arguments()
    options.dtype = DTYPES[options.dtype]
    try:
        _run(options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes once more as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (Error, OSError) as error:
        print(f"mc2-generate: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InvalidArgumentError | NotSupportedError) else 1
    return 0
