"""What mc2-run prints and saves is the whole result, and costs the user no file."""

# RUN: rm -rf %t && mkdir %t && cd %t && cp %S/Inputs/parts.mlir .
# RUN: ops-compile parts.mlir --target generic -o libparts.so
# RUN: ops-compile parts.mlir --target generic --emit=overlapped -o old.mlir
# RUN: sed -i s/unmarked_parts/unknown/ old.mlir
# RUN: ops-compile old.mlir --target generic -o libold.so
# RUN: %python %s

import os
import unittest
from pathlib import Path

import numpy as np
from disks import can_mount, contents, on_small_disk, with_file_limit
from programs import refuses, succeeds
from tensors import as_arguments, assert_same_bits, mixed, refusal, run_op

# Equal on all ranks, so that only the op's structure can give it away.
ONES = np.ones((4, 4), np.float32)
# Its manifest does not trace results to shards, like those of the first release.
OLD, NEW = "--library=libold.so", "--library=libparts.so"


class Parts(unittest.TestCase):
    def test_parts_are_refused_even_if_they_are_equal(self):
        for op, libraries, evidence in [
            ("columns", [OLD, NEW], "its dimension 1 is the sharded one of w"),
            ("scattered", [OLD, NEW], "its dimension 0 is a rank's share"),
            ("terms", [NEW], "it is computed from a shard of x"),
            ("gathered_columns", [NEW], "it is computed from a shard of w"),
        ]:
            for library in libraries:
                said = refusal(op, library, "-n2", "-o", "refused", x=ONES, w=ONES)
                self.assertIn(f"{op}: each rank has only its own y, since {evidence}; ", said)
                self.assertFalse(Path("refused").exists())
            assert_same_bits(run_op(op, NEW, x=ONES, w=ONES), 4 * ONES)

    def test_ranks_compare_their_results(self):
        said = refusal("terms", OLD, "-n2", x=mixed(1, 4, 4), w=ONES)
        self.assertRegex(said, r"terms: y has the digest \w+ on rank 0, but \w+ on rank 1")

    def test_a_sum_over_ranks_is_whole(self):
        assert_same_bits(run_op("summed", NEW, "-n2", x=ONES, w=ONES), 8 * ONES[:2])


class Saving(unittest.TestCase):
    def test_only_npy_files_are_replaced(self):
        Path("notes").mkdir()
        Path("notes/y.npy").write_text("mine")
        said = refuses("mc2-run", "exp", *as_arguments(x=ONES), "-o", "notes")
        self.assertIn("'notes/y.npy' is not a .npy file, and so no earlier result", said)
        self.assertEqual(contents("notes"), {"y.npy": b"mine"})

    def test_a_private_result_stays_private(self):
        run_op("exp", x=ONES)
        os.chmod("out/y.npy", 0o600)
        run_op("log", x=ONES)
        self.assertEqual(os.stat("out/y.npy").st_mode & 0o777, 0o600)

    def test_no_room_leaves_the_old_results(self):
        command = "mc2-run", "quantize_tokens", "x=x.npy", "-o", "disk"
        np.save("x.npy", ONES)
        succeeds(*command)
        old = contents("disk")
        # The first result fits in a page, and the second does not.
        np.save("x.npy", mixed(1, 2000, 1))
        for pages in (0, 1) if can_mount() else ():
            result = on_small_disk("disk", pages, *command)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertRegex(result.stderr, r"cannot write 'disk/\w+.npy': No space left")
        np.save("x.npy", np.ones((1 << 20, 1), np.float16))
        result = with_file_limit(4 << 20, *command, HCCL_BUFFSIZE="1")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("cannot write 'disk/scale.npy': File too large", result.stderr)
        self.assertEqual(contents("disk"), old)


unittest.main()
