"""Reads the table of swept schedules, and applies its lines to a compiler's output."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Schedule:
    op: str
    dtype: str
    fields: tuple[tuple[str, int], ...]

    @property
    def name(self) -> str:
        return ",".join(f"{field}={value}" for field, value in self.fields)

    def apply(self, scheduled: str) -> str:
        """`scheduled` is the output of `ops-compile --emit=scheduled`."""
        for field, value in self.fields:
            pattern = rf"(#mc2cuda\.\w*matmul<[^>]*\b{field} = )\d+"
            scheduled, count = re.subn(pattern, rf"\g<1>{value}", scheduled)
            if count == 0:
                raise ValueError(f"the schedule of {self.op} has no field '{field}'")
        return scheduled


def read_schedules(table: Path) -> list[Schedule]:
    schedules: list[Schedule] = []
    for number, line in enumerate(table.read_text().splitlines(), 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        if len(words) < 3 or not all(re.fullmatch(r"\w+=\d+(,\d+)*", word) for word in words[2:]):
            raise ValueError(f"{table}:{number}: expected OP TYPE FIELD=VALUE..., but got '{line}'")
        choices = [
            [(field, int(value)) for value in values.split(",")]
            for field, _, values in (word.partition("=") for word in words[2:])
        ]
        schedules += [Schedule(words[0], words[1], each) for each in itertools.product(*choices)]
    return list(dict.fromkeys(schedules))
