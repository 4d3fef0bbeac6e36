"""The GoogleTest programs, which lit shards over the cores."""

import lit.formats

config.name = "mc2-unit"
config.test_format = lit.formats.GoogleTest(".", "-tests")
config.suffixes = []
config.test_source_root = config.test_exec_root
