"""Runs our programs as a user would, and checks how they end.

As a command (%refuses in lit), it passes on the message of a refused command.
"""

import os
import subprocess
import sys


def run(*command, **variables):
    """Runs a command with more variables, and checks that nothing outlives it."""
    with subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        out, err = process.communicate()
    try:
        os.killpg(process.pid, 0)
    except ProcessLookupError:
        return subprocess.CompletedProcess(command, process.returncode, out, err)
    raise AssertionError(f"{command} left a process running")


def succeeds(*command, **variables):
    result = run(*command, **variables)
    assert result.returncode == 0, result
    return result


def refuses(*command, **variables):
    """Returns the one message with which a command refuses bad input."""
    result = run(*command, **variables)
    assert result.returncode == 2, result
    assert result.stdout == "", result
    assert result.stderr.count("error:") == 1, result
    return result.stderr


if __name__ == "__main__":
    print(refuses(*sys.argv[1:]), end="")
