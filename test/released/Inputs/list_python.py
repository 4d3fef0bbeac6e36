"""Prints the package's public names, with their arguments and defaults."""

import inspect
import re
import subprocess
import sys
import types
from pathlib import Path

import mc2


def arguments(function):
    if hasattr(function, "__nb_signature__"):
        return function.__doc__.splitlines()[0].removeprefix(function.__name__)
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    return str(inspect.Signature(bare))


def describe(name, value):
    if not isinstance(value, type):
        yield name + (arguments(value) if callable(value) else "")
        return
    bases = [each.__name__ for each in value.__bases__ if each is not object]
    yield f"class {name}({', '.join(bases)})"
    for member in sorted(vars(value)):
        # Only the package makes these.
        if member == "__init__" and value in (mc2.Library, mc2.Op, mc2.Packed):
            continue
        if not member.startswith("_") or member in ("__init__", "__call__", "__getitem__"):
            yield from describe(f"{name}.{member}", getattr(value, member))


for module in mc2, mc2.torch, mc2.npu:
    for name, value in vars(module).items():
        is_imported = isinstance(value, types.ModuleType) or name in ("ModuleType", "TYPE_CHECKING")
        assert name in module.__all__ or name.startswith("_") or is_imported, name
    for name in module.__all__:
        print(*describe(f"{module.__name__}.{name}", getattr(module, name)), sep="\n")

program = Path(sys.executable).with_name("mc2-generate")
usage = subprocess.check_output([program, "--help"], text=True)
for option in sorted(set(re.findall(r"(?<=[\s\[])--?[a-z][\w-]*", usage))):
    print("mc2-generate", option)
