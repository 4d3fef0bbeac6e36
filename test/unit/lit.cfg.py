"""The GoogleTest programs, which lit shards over the cores."""

import os

import lit.formats

config.name = "mc2-unit"
# Only the long form builds the programs with sanitizers, so others may be stale.
folders = ".;thread;address" if os.environ.get("MC2_TEST_FULL") else "."
config.test_format = lit.formats.GoogleTest(folders, "-tests")
config.suffixes = []
# Tests of forked children start threads in them.
config.environment["TSAN_OPTIONS"] = "die_after_fork=0"
config.test_source_root = config.test_exec_root
