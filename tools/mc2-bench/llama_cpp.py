"""llama.cpp as a peer, through its own converter and its own programs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

#: By our name for a kind of weights, its own.
FORMATS = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


def _run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr


class LlamaCpp:
    """`source` is its source tree, with the programs in build/bin."""

    def __init__(self, source: Path, model: Path, scratch: Path, threads: int) -> None:
        self._programs, self._threads = source / "build" / "bin", threads
        self._whole, self._file = scratch / "whole.gguf", scratch / "model.gguf"
        converter = source / "convert_hf_to_gguf.py"
        _run(sys.executable, converter, model, "--outtype=f32", "--outfile", self._whole)

    @classmethod
    def find(cls, model: Path, scratch: Path, threads: int) -> "LlamaCpp | None":
        source = os.environ.get("LLAMA_CPP")
        return cls(Path(source), model, scratch, threads) if source else None

    def choose(self, weights: str) -> int:
        """Returns the size of its file."""
        _run(self._programs / "llama-quantize", self._whole, self._file, FORMATS[weights])
        return self._file.stat().st_size

    def time(self, batch: int, prompt: int, tokens: int, attention: str) -> tuple[float, float]:
        """The seconds of the prefill, and of each later step. It does not sample."""
        sizes = "-npl", batch, "-npp", prompt, "-ntg", tokens, "-c", batch * (prompt + tokens + 256)
        options = "-t", self._threads, "-fa", attention, "--output-format", "jsonl"
        said = _run(self._programs / "llama-batched-bench", "-m", self._file, *sizes, *options)
        times = json.loads(next(line for line in said.splitlines() if line.startswith("{")))
        return times["t_pp"], times["t_tg"] / tokens

    def server_command(self) -> list[object]:
        return [self._programs / "llama-server", "-m", self._file]

    def perplexity(self, text: Path, context: int, chunks: int) -> float:
        options = "-t", self._threads, "-c", context, "-b", context, "--chunks", chunks
        said = _run(self._programs / "llama-perplexity", "-m", self._file, "-f", text, *options)
        return float(re.findall(r"Final estimate: PPL = ([\d.]+)", said)[0])
