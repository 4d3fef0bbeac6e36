"""Random numbers that follow from a key, and not from what was drawn before."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def keyed_random(*key: int) -> Iterator[None]:
    """Models draw from the global generators of PyTorch, Python and NumPy. All are put back."""
    seed = int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4], "little")
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed)
        yield
