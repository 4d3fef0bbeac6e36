"""One rank, as vLLM's executors call it."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

import mc2.torch
import numpy as np
import psutil
import torch
import transformers
from mc2._communicator import failing_together
from mc2._generate.loading import load_model
from mc2._generate.paged_model import PagedModel
from vllm.logger import init_logger
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayerConfig, ManagerConfig
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from ..runner import Runner
from . import messages, patches, refusals

# Only vLLM's own loggers have a handler.
_log = init_logger("vllm.mc2")


class Worker(WorkerBase):  # type: ignore[misc]
    def init_device(self) -> None:
        self.device = torch.device("cpu")
        _log.info("mc2: rank %d is the process %d", self.rank, os.getpid())
        self._loads = itertools.count()
        self._invariant = mc2.torch.invariant()
        transformers.logging.disable_progress_bar()

    def _load(self, path: str | None) -> tuple[PagedModel, mc2.Communicator]:
        """A failure ends a communicator, so each model has its own."""
        job = f"vllm-{self.vllm_config.instance_id}-{next(self._loads)}"
        comm = mc2.Communicator(job, self.rank, self.parallel_config.world_size)
        config, weights = self.model_config, refusals.find_weights_format(self.vllm_config)
        name, dtype = path or config.model, str(config.dtype).removeprefix("torch.")
        options = {
            "revision": None if path else config.revision,
            "trust_remote_code": config.trust_remote_code,
            "cache_dir": self.load_config.download_dir,
        }
        with contextlib.ExitStack() as undo, failing_together(comm), torch.no_grad():
            undo.callback(comm.close)
            whole = load_model(name, comm, dtype, weights, **options)
            if (found := whole.config.vocab_size) != self.vocab_size:
                raise mc2.InvalidArgumentError(f"{name} has {found} tokens, not {self.vocab_size}")
            model = PagedModel(whole, comm, eager=config.enforce_eager)
            if path and model.bytes_per_token != self._runner.model.bytes_per_token:
                raise mc2.InvalidArgumentError(f"{name} has other layers or heads")
            comm.barrier()
            undo.pop_all()
        if model.eager_reason:
            _log.warning("It runs eagerly, with the same bits but slowly: %s", model.eager_reason)
        return model, comm

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        model, self._comm = self._load(None)
        self._runner: Runner = Runner(model, self.vocab_size, self.model_config.logprobs_mode)

    def reload_weights(self, weights_path: str | None = None, **others: Any) -> None:
        """If it fails, the old weights go on serving."""
        if others:
            raise mc2.NotSupportedError(f"mc2 takes weights_path, and not {', '.join(others)}")
        model, comm = self._load(weights_path)
        model.allocate(*self._cache_shape)
        self._comm.close()
        self._runner.model, self._comm = model, comm

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        """All layers share their blocks, so vLLM sees one, as large as the largest rank's."""
        own = np.array([self._runner.model.bytes_per_token])
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=1,
            head_size=int(mc2.all_gather(own, self._comm).max()) // 2,
            dtype=torch.uint8,
        )
        manager = ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
        return {"layers.0": KVCacheLayerConfig(manager, spec)}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def determine_available_memory(self) -> int:
        quarter = psutil.virtual_memory().available // 4
        return int(self.cache_config.kv_cache_memory_bytes or quarter // self._comm.size)

    def initialize_from_config(self, kv_cache_config: Any) -> None:
        self._cache_shape = kv_cache_config.num_blocks, self.cache_config.block_size
        self._runner.model.allocate(*self._cache_shape)

    def compile_or_warm_up_model(self) -> Any:
        """Loading has done both."""
        return CompilationTimes(0.0, 0.0)

    def update_max_model_len(self, max_model_len: int) -> None:
        self.model_config.max_model_len = max_model_len

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def reset_encoder_cache(self) -> None:
        """There is no encoder."""

    def probe_forward(self) -> None:
        with self._reporting():
            self._comm.barrier()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """vLLM listens to rank 0 only, which would wait for a rank that has raised."""
        try:
            with failing_together(self._comm), torch.no_grad():
                yield
        except mc2.Error as error:
            patches.leave_notice(f"mc2: {error}")
            raise

    def execute_model(self, step: Any) -> Any:
        messages.update_requests(self._runner.requests, step)
        if not step.total_num_scheduled_tokens:
            return messages.write_output({})
        with self._reporting():
            for source, destination in step.kv_cache_block_copies or ():
                for cache in self._runner.model.caches:
                    cache[destination] = cache[source]
            self._runner.compute(step.num_scheduled_tokens)
        # For these, vLLM works out the grammars meanwhile and then calls again.
        return None if step.has_structured_output_requests else self.sample_tokens(None)

    def sample_tokens(self, grammars: Any) -> Any:
        names = grammars.structured_output_request_ids if grammars else ()
        with self._reporting():
            answers = self._runner.sample(
                {name: grammars.grammar_bitmask[row] for row, name in enumerate(names)}
            )
        for name, answer in answers.items():
            if answer.error and not self.rank:
                _log.error("The request %s fails: %s", name, answer.error)
        return messages.write_output(answers)

    def shutdown(self) -> None:
        for name in ("_comm", "_invariant"):
            if hasattr(self, name):  # The start may have failed.
                getattr(self, name).close()
