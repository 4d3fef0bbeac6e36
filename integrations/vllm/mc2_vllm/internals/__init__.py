"""All that touches vLLM's internals, which move from release to release."""

from importlib import metadata

SUPPORTED = "0.36"

_found = metadata.version("vllm")
if not _found.startswith(f"{SUPPORTED}."):
    raise RuntimeError(
        f"mc2-vllm works with vLLM {SUPPORTED}, but {_found} is installed. "
        f"Install vllm=={SUPPORTED}.0, or unset MC2_VLLM."
    )
