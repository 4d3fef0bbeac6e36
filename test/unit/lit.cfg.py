"""The GoogleTest programs, which lit shards over the cores."""

import lit.formats

config.name = "mc2-unit"
config.test_format = lit.formats.GoogleTest(".", "-tests")
config.suffixes = []
# Tests of forked children start threads in them.
config.environment["TSAN_OPTIONS"] = "die_after_fork=0"
config.test_source_root = config.test_exec_root
