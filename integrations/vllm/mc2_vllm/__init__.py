"""mc2 as a platform of vLLM. Only the package `internals` imports vLLM."""

import os


def find_platform() -> str | None:
    """vLLM swallows what this raises, so the version is checked as the platform is imported."""
    is_on = os.environ.get("MC2_VLLM", "") not in ("", "0")
    return "mc2_vllm.internals.platform.Mc2Platform" if is_on else None


def patch_engine() -> None:
    if find_platform():
        from .internals import patches

        patches.patch_engine()
