"""An installed mc2 has just what is listed. A later release may add lines, but change none."""

# REQUIRES: x86-64
# RUN: rm -rf %t && cmake --install %{build} --prefix %t > /dev/null
# RUN: %python %s %t %{source} %{build} %cc > %t.txt
# RUN: diff -u %S/Inputs/surface.txt %t.txt

import json
import re
import sys
from pathlib import Path

from programs import succeeds

prefix, source, build, cc = map(Path, sys.argv[1:])


def files():
    for path in prefix.rglob("*"):
        name = str(path.relative_to(prefix))
        if not path.is_dir() and not re.search(r"share/doc/|MC2Targets-|\.so\.\d+\.", name):
            yield f"file {name}"


def symbols():
    for path in prefix.glob("lib/*.so"):
        for name in succeeds("llvm-nm", "-D", "--defined-only", "-j", path).stdout.split():
            yield f"symbol {path.name} {name}"


def declarations():
    headers = [*prefix.glob("include/**/*.h"), source / "abi/kernel_abi.h"]
    included = [f"-include{header}" for header in headers]
    dump = "-fsyntax-only", "-Xclang", "-ast-dump=json", "-xc", "/dev/null"
    tree = json.loads(succeeds(cc, f"-I{prefix}/include", *included, *dump).stdout)
    is_ours = re.compile("mc2|hccl|acl", re.I).match
    for node in tree["inner"]:
        kind, name, members = node["kind"], node.get("name", ""), node.get("inner", [])
        if kind == "EnumDecl":
            value = -1
            for each in (each for each in members if each["kind"] == "EnumConstantDecl"):
                given = re.search(r'"value": "(-?\d+)"', json.dumps(each))
                value = int(given[1]) if given else value + 1
                if is_ours(each["name"]):
                    yield f"constant {each['name']} = {value}"
        elif kind == "RecordDecl" and is_ours(name):
            for place, each in enumerate(each for each in members if each["kind"] == "FieldDecl"):
                yield f"field {name} {place:2} {each['name']}: {each['type']['qualType']}"
        elif kind in ("FunctionDecl", "TypedefDecl") and is_ours(name):
            yield f"{kind.removesuffix('Decl').lower()} {name}: {node['type']['qualType']}"


def ops():
    def describe(each):
        default = f"={each['default_bits']:#x}" if "default_bits" in each else "?"
        return f"{each['name']}[{len(each['dims'])}]" + default * each.get("optional", False)

    for kernel in json.loads((build / "lib/mc2_ops.json").read_text())["kernels"]:
        types = {each["type"] for each in kernel["parameters"]}
        # Each op is listed once, by its kernel for f32 if it has one.
        if not types & {"bf16", "f16"} or (
            kernel["op"].startswith("tensor_core") and "f16" in types
        ):
            yield f"op {kernel['op']} " + " ".join(map(describe, kernel["parameters"]))


def options():
    for program in "ops-compile", "mc2-run", "mc2-info":
        usage = succeeds(prefix / "bin" / program, "--help").stdout
        for option in re.findall(r"(?<=[\s\[])--?[A-Za-z][\w-]*", usage):
            yield f"option {program} {option}"
    table = succeeds(prefix / "bin/mc2-info", "--markdown").stdout
    for name in re.findall(r"^\| `(\w+)`", table, re.M):
        yield f"setting {name}"


def cmake():
    text = "".join(path.read_text() for path in prefix.glob("lib/cmake/MC2/*.cmake"))
    for name in re.findall(
        r"^ *(?:function|add_library|add_executable)\((add_\w+|MC2::\S+)", text, re.M
    ):
        yield f"cmake {name}"


for part in files, symbols, declarations, ops, options, cmake:
    print(*sorted(set(part())), sep="\n")
