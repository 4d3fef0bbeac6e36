"""Sets of overrides, each of which is in PyTorch's dispatcher while it has users."""

import collections
import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator

import torch

from .listing import Override, list_cuda_starters

#: It guards all layers.
lock = threading.RLock()


class Layer:
    def __init__(self, list_overrides: Callable[[], list[Override]]) -> None:
        self.list_overrides = list_overrides
        self.users = 0
        self.overrides: list[Override] = []
        self.libraries: dict[str, torch.library.Library] = {}
        self.retired: collections.deque[object] = collections.deque(maxlen=16)

    def acquire(self) -> None:
        if self.users == 0:
            self.install()
        self.users += 1

    def release(self) -> None:
        self.users -= 1
        if self.users == 0:
            self.remove()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with lock:
            self.acquire()
        try:
            yield
        finally:
            with lock:
                self.release()

    def install(self) -> None:
        self.overrides = self.list_overrides()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered")
            for op, key, function in self.overrides:
                if op.namespace not in self.libraries:
                    self.libraries[op.namespace] = torch.library.Library(op.namespace, "IMPL")
                takes_keys = key in ("Autograd", "BackendSelect")
                self.libraries[op.namespace].impl(
                    op, function, key, with_keyset=takes_keys, allow_override=True
                )

    def retire(self) -> None:
        """Keeps the kernels alive for a while after their removal."""
        keys = [(op, "AutogradCPU" if key == "Autograd" else key) for op, key, _ in self.overrides]
        self.retired.append([torch.library.get_kernel(*each) for each in keys])

    def remove(self) -> None:
        if threading.active_count() > 1:
            # Another thread may be inside the dispatcher, waiting for the GIL to call one.
            self.retire()
        while self.libraries:
            self.libraries.popitem()[1]._destroy()


class KernelLayer(Layer):
    """The fused path of nn.MultiheadAttention has a softmax and matmuls of its own."""

    def install(self) -> None:
        super().install()
        self.had_fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)

    def remove(self) -> None:
        torch.backends.mha.set_fastpath_enabled(self.had_fast_path)
        super().remove()


class CudaLayer(Layer):
    """It waits until PyTorch starts CUDA, so that a program on the CPU does not pay for it."""

    def __init__(
        self,
        list_overrides: Callable[[], list[Override]],
        list_early: Callable[[], list[Override]] = list,
    ) -> None:
        super().__init__(lambda: list_overrides() if self.has_started else list_early())
        self.has_started = False
        torch.cuda._lazy_call(self.start)

    def start(self) -> None:
        with lock:
            if self.users:
                self.retire()  # This thread may be inside one of them.
                self.remove()
            self.has_started = True
            if self.users:
                self.install()


class CudaKernelLayer(CudaLayer):
    """PyTorch's batch norms would choose cuDNN's kernels ahead of ours."""

    def __init__(self, list_overrides: Callable[[], list[Override]]) -> None:
        super().__init__(list_overrides, list_cuda_starters)

    def install(self) -> None:
        super().install()
        if self.has_started:
            self.had_cudnn = torch._C._get_cudnn_enabled()
            torch._C._set_cudnn_enabled(False)

    def remove(self) -> None:
        if self.has_started:
            torch._C._set_cudnn_enabled(self.had_cudnn)
        super().remove()
