"""Runs a command where there is little room to write."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from programs import run


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def with_file_limit(size, *command, **variables):
    return run("prlimit", f"--fsize={size}", *command, **variables)


def on_small_disk(folder, spare_pages, *command, **variables):
    """Runs it while `folder` is a disk with room for its files and a few more pages."""
    pages = sum(-(-len(each) // 4096) for each in contents(folder).values()) + spare_pages
    # A size of 0 would mean no limit, so one more page holds a filler.
    script = f"""set -e
        rm -rf {folder}.copy && cp -a {folder} {folder}.copy
        mount -t tmpfs -o size={4096 * (pages + 1)} none {folder}
        cp -a {folder}.copy/. {folder} && echo > {folder}/filler
        status=0; {shlex.join(map(str, command))} || status=$?
        rm -r {folder}/filler {folder}.copy && cp -a {folder} {folder}.copy
        exit $status"""
    result = run("unshare", "-rm", "sh", "-c", script, **variables)
    shutil.rmtree(folder)
    Path(f"{folder}.copy").rename(folder)
    return result


def can_mount():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "."]
    if subprocess.run(probe, capture_output=True).returncode == 0:
        return True
    print("SKIPPED: a small disk needs a mount namespace", file=sys.stderr)
    return False
