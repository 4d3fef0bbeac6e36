"""A server with OpenAI's interface, in a network namespace that has only loopback."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

_ISOLATED = (
    *("unshare", "--net", "--map-root-user", "sh", "-c"),
    *('PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"),
)
#: vLLM would report its use, and look up its own address.
_QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
_QUIET |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


class Server:
    """The command's last word is the option that takes the path of its socket."""

    def __init__(self, stem: Path, *command: object, **variables: str) -> None:
        self._socket, self._log = str(stem.with_suffix(".sock")), stem.with_suffix(".log")
        self._command = [*_ISOLATED, *map(str, command), self._socket]
        self._variables = os.environ | _QUIET | variables

    def __enter__(self) -> Self:
        with self._log.open("w") as log:
            streams: Any = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(self._command, env=self._variables, **streams)
        while self._process.poll() is None:
            try:
                if self._send("GET", "/health").status == http.HTTPStatus.OK:
                    return self
            except OSError:
                pass  # It does not listen yet.
            time.sleep(0.5)
        sys.exit(f"{self._log.stem} did not start:\n{self._log.read_text()[-4000:]}")

    def __exit__(self, *exception: object) -> None:
        self._process.terminate()
        self._process.wait()

    def _send(self, method: str, path: str, body: str | None = None) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(self._socket)
        headers = {"Content-Type": "application/json", "Connection": "close"}
        connection.request(method, path, body, headers)
        return connection.getresponse()

    def stream(self, request: dict[str, Any]) -> list[float]:
        """Returns when each piece of a completion came."""
        body = request | {"stream": True, "stream_options": {"include_usage": True}}
        with self._send("POST", "/v1/completions", json.dumps(body)) as response:
            pieces = [(time.perf_counter(), line) for line in response if line.strip()]
        # The last two say how many tokens there were, and that it is done.
        usage = json.loads(pieces[-2][1].removeprefix(b"data:"))["usage"] if pieces[2:] else {}
        if usage.get("completion_tokens") != request["max_tokens"]:
            sys.exit(f"{self._log.stem} ended its answer with {pieces[-2:]}")
        return [when for when, _ in pieces[:-1]]
