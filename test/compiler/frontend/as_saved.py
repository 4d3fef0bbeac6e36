"""Sources compile to the same code however an editor saved them, and wherever."""

# RUN: rm -rf %t && mkdir %t && cd %t
# RUN: %python %s %{source}/examples/custom_op

import sys
from pathlib import Path

from programs import succeeds

HABITS = {
    "plain": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "a BOM": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("  ", "\t"),
    "größe 大小": lambda text: text + "// Größe × 大小",
}

outputs = set()
for habit, save in HABITS.items():
    folder = Path(f"with {habit}")
    folder.mkdir()
    sources = [folder / "capped_layer.mlir", folder / "cap.cpp"]
    for source in sources:
        source.write_bytes(save(Path(sys.argv[1], source.name).read_text()).encode())
    library = folder / "libop.so"
    succeeds("ops-compile", *sources, "-DDTYPE=f32", "--target", "generic", "-o", library)
    outputs.add(library.read_bytes())
assert len(outputs) == 1
