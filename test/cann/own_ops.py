"""A user's op has aclnn calls, and keeps its bits on two servers through a cut link."""

# REQUIRES: python-package
# RUN: env SOURCE=%{source} C_COMPILER=%cc %pytest %s

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from aclnn import LIBRARIES
from programs import succeeds

EXAMPLE = Path(os.environ["SOURCE"], "examples/custom_op")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    succeeds("cmake", "--install", LIBRARIES.parent, "--prefix", folder)
    return folder


def build(prefix, source, folder):
    options = f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_C_FLAGS=-Wall -Wextra -pedantic -Werror"
    succeeds("cmake", "-GNinja", "-S", source, "-B", folder, *options)
    succeeds("cmake", "--build", folder)
    return folder / "capped_layer"


@pytest.fixture(scope="module")
def program(prefix, tmp_path_factory):
    return build(prefix, EXAMPLE, tmp_path_factory.mktemp("example"))


def rank_table(servers, version):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    if version == "1.0":
        listed = [
            {
                "server_id": name,
                "host_ip": "127.0.0.1",
                "device": [
                    {"rank_id": rank, "host_port": port}
                    for rank, server in enumerate(servers)
                    if server == name
                ],
            }
            for name in sorted(set(servers))
        ]
        return {"status": "completed", "version": version, "server_list": listed}
    outer = {"net_layer": 1, "rank_addr_list": [{"addr_type": "IPV4", "addr": "127.0.0.1"}]}
    listed = [
        {
            "rank_id": rank,
            "host_port": port,
            "level_list": [{"net_layer": 0, "net_instance_id": name}, outer],
        }
        for rank, name in enumerate(servers)
    ]
    return {"version": version, "rank_count": len(servers), "rank_list": listed}


def run(program, servers, version="1.0", **variables):
    """Each rank's digest, and all messages. `servers` has a letter for each rank."""
    table = program.with_name("ranks.json")
    table.write_text(json.dumps(rank_table(servers, version)))
    variables = os.environ | {"HCCL_OP_RETRY_PARAMS": "HoldTime:0"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    ranks = [
        subprocess.Popen([program, table, str(rank)], env=variables, **pipes)
        for rank in range(len(servers))
    ]
    digests, messages = zip(*(each.communicate(timeout=120) for each in ranks), strict=True)
    return list(digests), "".join(messages)


CUT = {"MC2_CUT_LINKS": "1:0:data:100000"}
RETRY = {"HCCL_OP_RETRY_ENABLE": "L1:1"}


@pytest.mark.parametrize(("servers", "version"), [("ab", "1.0"), ("abb", "2.0")])
def test_a_cut_link_changes_no_bit(program, servers, version):
    (alone,), _ = run(program, "a")
    assert len(alone) == 9
    digests, messages = run(program, servers, version, **CUT, **RETRY)
    assert digests == [alone] * len(servers), messages
    assert "makes retry" in messages


def test_the_digest_shows_another_order(program):
    assert run(program, "aa", MC2_DETERMINISTIC_LEVEL="0")[0][0] not in (
        "",
        run(program, "aa")[0][0],
    )


def test_without_the_macro_the_cut_fails_the_stream(prefix, tmp_path):
    succeeds("cp", "-r", EXAMPLE, tmp_path / "source")
    project = tmp_path / "source/CMakeLists.txt"
    project.write_text(project.read_text().replace("-DAICORE_EXCEPTION_RESTART", ""))
    digests, messages = run(build(prefix, project.parent, tmp_path / "build"), "ab", **CUT, **RETRY)
    assert digests == ["", ""]
    assert "AICORE_EXCEPTION_RESTART" in messages


@pytest.mark.parametrize("language", [("-xc", "-std=c99"), ("-xc++", "-std=c++11")])
def test_scalars_optional_tensors_and_writing_in_place(prefix, tmp_path, language):
    inputs = Path(__file__).parent / "Inputs"
    library = tmp_path / "libsteps.so"
    succeeds("ops-compile", inputs / "steps.mlir", "-o", library, "--aclnn", tmp_path / "aclnn")
    folders = [f"-I{each}" for each in (prefix / "include", tmp_path, tmp_path / "aclnn")]
    libraries = f"-L{prefix}/lib64", "-lopapi", "-lascendcl", f"-L{tmp_path}", "-lsteps"
    warnings = "-Wall", "-Wextra", "-pedantic", "-Werror"
    succeeds(
        os.environ["C_COMPILER"], *language, *warnings, inputs / "steps.c", *folders, *libraries,
        "-o", tmp_path / "steps",
    )  # fmt: skip
    printed = succeeds(tmp_path / "steps", LD_LIBRARY_PATH=f"{prefix}/lib:{tmp_path}").stdout
    doubled, with_default, too_large, missing, other_shape = printed.splitlines()
    assert (doubled, with_default) == ("0: 11.5 23 34.5 46", "0: 13 24.5 36 47.5")
    assert too_large.startswith("161002") and "times is 4294967296, which is no i32" in too_large
    assert missing.startswith("161001") and "x is null" in missing
    assert other_shape.startswith("161002") and "term" in other_shape
