"""A compiled step as plain data. Running it needs neither a trace nor the compiler."""

import ctypes
import importlib
import subprocess
import tempfile
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.fx import Graph, Node

from .. import _core
from .._errors import CompileError
from .._library import PACKAGE
from ..torch._compile import programs
from .steps import Form

#: See `compile_step`.
Artifact = dict[str, Any]


def target_in_effect() -> str:
    return _core.get_setting("MC2_TARGET")


def _stand_in(description: dict[str, Any]) -> Callable[..., Any]:
    def program() -> dict[str, Any]:
        return description

    vars(program)["roles"] = ["size"] * description["symbols"] + description["roles"]
    return program


def _name_global(value: Any) -> tuple[Any, ...]:
    if hasattr(value, "roles"):
        return "program", value()
    if isinstance(value, types.ModuleType):
        return "import", value.__name__, ""
    if callable(value) and value is not type(None):
        return "import", value.__module__, value.__name__
    return "value", value if isinstance(value, float) else None


def _roles_in(call: Node, argument: Node) -> set[str]:
    roles = getattr(call.target, "roles", None)
    if roles is None:
        return {"read"}
    return {role for role, each in zip(roles, call.args, strict=True) if each is argument}


def _list_arguments(graph: Graph) -> list[tuple[Any, ...]]:
    """It drops those that nothing reads."""
    arguments = []
    for node in graph.find_nodes(op="placeholder"):
        roles = set().union(*(_roles_in(user, node) for user in node.users))
        if roles:
            arguments.append((*node.meta["source"], roles.pop() if len(roles) == 1 else "read"))
        else:
            graph.erase_node(node)
    return arguments


def _build_library(kernels: list[str]) -> bytes:
    """In another process, since LLVM takes as much memory as a small model."""
    texts = (text.replace("@fused", f"@fused_{place}") for place, text in enumerate(kernels))
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "step.mlir"), Path(folder, "libstep.so")
        source.write_text("".join(texts))
        options = *programs.OPTIONS, "-DDTYPE=f32", f"--target={target_in_effect()}"
        command: list[Any] = [PACKAGE / "bin" / "ops-compile", source, *options, "-o", library]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise CompileError(done.stderr)
        return library.read_bytes()


def compile_step(form: Form, sizes: Any, comm: str) -> Artifact:
    """The result has the Python `code` of the step, which is mostly the call of one program.

    `arguments` says where each of its arguments comes from, and in which role the programs take
    it. `comm` is the name of the model's communicator, which may have another in a later run.
    """
    # A step that is found in the cache needs none of these, and they take long to import.
    from ..torch._compile.adoption import adopt_our_ops
    from ..torch._compile.lowering import lower
    from ..torch._compile.simplify import drop_writes_to_temporaries
    from .capture import capture
    from .merging import merge_matmuls

    captured = capture(form, sizes)
    captured.graph.eliminate_dead_code()
    drop_writes_to_temporaries(captured.graph)
    adopt_our_ops(captured.graph)
    merge_matmuls(captured.graph)
    graph = lower(captured.graph, _stand_in)
    arguments = _list_arguments(graph)
    code = graph.python_code("self")
    names = {name: _name_global(value) for name, value in code.globals.items()}
    ops = (op for kind, first, *_ in names.values() if kind == "program" for op in first["ops"])
    kernels = [op for op in dict.fromkeys(ops) if not op.isidentifier()]
    return {
        "code": code.src,
        "globals": names,
        "arguments": arguments,
        "kernels": kernels,
        "library": _build_library(kernels),
        "comm": comm,
        "caches": captured.caches,
        "constants": captured.constants,
        "guard": f"lambda {', '.join(sizes._fields)}: {captured.guard}",
    }


def link_step(artifact: Artifact, comm: str) -> Callable[..., Any]:
    """The function takes None, and then the artifact's arguments."""
    # A folder may forbid running its files, and conda's Python has no `os.memfd_create`.
    with open(ctypes.CDLL(None).memfd_create(b"libstep.so", 0), "wb") as file:
        file.write(artifact["library"])
        file.flush()
        library = _core.open_library(b"/proc/self/fd/%d" % file.fileno())

    def find_kernel(text: str) -> tuple[int, str]:
        return library, f"fused_{artifact['kernels'].index(text)}"

    def find_global(kind: str, first: Any, name: str = "") -> Any:
        if kind == "import":
            module = importlib.import_module(first)
            return getattr(module, name) if name else module
        return programs.link(first, find_kernel) if kind == "program" else first

    scope = {name: find_global(*each) for name, each in artifact["globals"].items()}
    exec(artifact["code"].replace(repr(artifact["comm"]), repr(comm)), scope)
    forward: Callable[..., Any] = scope["forward"]
    return forward
