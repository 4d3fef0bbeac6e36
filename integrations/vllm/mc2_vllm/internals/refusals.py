"""The features of vLLM that the platform lacks. Each is refused by name."""

from typing import Any

from mc2 import InvalidArgumentError, NotSupportedError


def require_supported_server(config: Any) -> None:
    model, cache, parallel = config.model_config, config.cache_config, config.parallel_config
    asked = {
        "--speculative-config": config.speculative_config,
        "--enable-lora": config.lora_config,
        "--kv-transfer-config": config.kv_transfer_config,
        "--weight-transfer-config": config.weight_transfer_config,
        "--watermark-config": config.watermark_config,
        "--enable-return-routed-experts": config.aux_output_config.enable_return_routed_experts,
        "--async-scheduling": config.scheduler_config.async_scheduling,
        "--load-format": config.load_config.load_format not in ("auto", "hf", "safetensors"),
        "--kv-cache-dtype": cache.cache_dtype != "auto",
        "--kv-offloading-size": cache.kv_offloading_size,
        "--pipeline-parallel-size": parallel.pipeline_parallel_size > 1,
        "--data-parallel-size": parallel.data_parallel_size > 1,
        "--prefill-context-parallel-size": parallel.prefill_context_parallel_size > 1,
        "--decode-context-parallel-size": parallel.decode_context_parallel_size > 1,
        "--enable-expert-parallel": parallel.enable_expert_parallel,
        "--nnodes": parallel.nnodes > 1,
        "--distributed-executor-backend": parallel.distributed_executor_backend
        not in (None, "uni", "mp"),
        "--quantization, or a quantised checkpoint": model.quantization,
        "--hf-overrides": model.hf_overrides,
        "--hf-config-path": model.hf_config_path,
        "--logits-processors": model.logits_processors,
        "--masked-token-ids": model.masked_token_ids,
        "--return-sampling-mask": model.return_sampling_mask,
        "--enable-prompt-embeds": model.enable_prompt_embeds,
        "--enable-sleep-mode": model.enable_sleep_mode,
        "--enable-trace-replay": model.enable_trace_replay,
        "a model that does not generate text": model.runner_type != "generate",
        "a multimodal model": model.is_multimodal_model,
        "an encoder-decoder model": model.is_encoder_decoder,
    }
    if names := [name for name, is_asked in asked.items() if is_asked]:
        raise NotSupportedError(f"mc2 does not support {'; '.join(names)}")


def require_supported_request(options: Any) -> None:
    for name in ("prompt_logprob_token_ids", "thinking_token_budget", "trace_decode_token_ids"):
        if getattr(options, name, None) is not None:
            raise ValueError(f"mc2 does not support {name}")


def find_weights_format(config: Any) -> str | None:
    given = config.additional_config.get("mc2", {})
    if given not in ({}, {"weights": "int8"}, {"weights": "int4"}):
        raise InvalidArgumentError(
            f'--additional-config has {given!r} for "mc2", which takes only "weights": '
            '"int8" or "int4"'
        )
    return given.get("weights")  # type: ignore[no-any-return]
