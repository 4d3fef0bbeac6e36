"""What vLLM asks of a platform before it starts a worker."""

import os
from typing import Any

import psutil
import torch
from vllm.platforms.interface import Platform, PlatformEnum

from . import refusals

#: A multiple of every CPU's panel, so that keys are read where they lie.
_BLOCK_SIZE = 64


class Mc2Platform(Platform):  # type: ignore[misc]
    # As `CPU`, vLLM would call its own kernels.
    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"
    dist_backend = "gloo"
    simple_compile_backend = "eager"

    @classmethod
    def import_kernels(cls) -> None:
        """It needs none of vLLM's."""

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return "cpu"

    @classmethod
    def get_device_total_memory(cls, device_id: int = 0) -> int:
        return int(psutil.virtual_memory().total)

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def inference_mode(cls) -> Any:
        return torch.no_grad()

    @classmethod
    def pre_register_and_update(cls, parser: Any = None) -> None:
        from . import patches  # These modules of vLLM import the platform.

        patches.patch_front_end()

    @classmethod
    def check_and_update_config(cls, config: Any) -> None:
        from vllm.config import CompilationMode, CUDAGraphMode

        if config.model_config is None:
            return
        refusals.find_weights_format(config)
        config.parallel_config.worker_cls = "mc2_vllm.internals.worker.Worker"
        config.compilation_config.mode = CompilationMode.NONE
        config.compilation_config.cudagraph_mode = CUDAGraphMode.NONE
        config.cache_config.enable_extensible_kv_cache = False
        if not config.cache_config.user_specified_block_size:
            config.cache_config.block_size = _BLOCK_SIZE
        # A fork would inherit the locks of threads that it lacks.
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"

    @classmethod
    def update_block_size_for_backend(cls, config: Any) -> None:
        """Any size gives the same bits."""

    @classmethod
    def validate_request(cls, inputs: Any, options: Any) -> None:
        refusals.require_supported_request(options)
