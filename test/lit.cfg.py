"""The tests that run our programs. Those in unit/ are a suite of their own."""

import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import lit.formats

source = Path(config.mc2_source_dir)
build = Path(config.mc2_build_dir)

config.name = "mc2"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".py", ".test"]
config.excludes = ["Inputs", "lit.cfg.py", "support"]
config.test_source_root = str(source / "test")
config.test_exec_root = str(build / "test")

config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
config.environment["PYTHONPATH"] = str(source / "test" / "support")
config.environment["PYTHONDONTWRITEBYTECODE"] = "1"

# Jobs that span hosts make their secret here, and not in the user's home.
config.environment["XDG_CONFIG_HOME"] = str(build / "test" / "config")
config.environment["MC2_TEST_LIBRARIES"] = str(build / "lib")
config.environment["OPENBLAS_NUM_THREADS"] = "1"

config.environment["MC2_TEST_MODELS"] = str(build / "models")
config.environment["HF_HUB_OFFLINE"] = "1"
for name in ("HOME", "HF_HOME", "HF_HUB_CACHE", "MC2_TEST_FULL", "STOCK_VLLM"):
    if name in os.environ:
        config.environment[name] = os.environ[name]

python = shlex.quote(sys.executable)
package_python = f"env XDG_CACHE_HOME=%t.cache {shlex.quote(str(build / 'venv/bin/python'))}"
# Tests of the compiler alone may run before the runtime is built, so it cannot be asked.
flags = Path("/proc/cpuinfo").read_text().split()
tuned_target = "avx2" if "avx2" in flags else "neon" if "asimd" in flags else "generic"
config.substitutions += [
    ("%{tuned-target}", tuned_target),
    ("%refuses", f"{python} {shlex.quote(str(source / 'test/support/programs.py'))}"),
    ("%python", python),
    ("%pytest", f"{package_python} -m pytest -q -p no:cacheprovider --basetemp %t.tmp"),
    ("%{venv}", str(build / "venv")),
    ("%cc", config.c_compiler),
    ("%{source}", str(source)),
    ("%{build}", str(build)),
]

hosts = subprocess.run(
    [sys.executable, source / "test" / "support" / "hosts.py"], capture_output=True, text=True
)
if hosts.returncode == 0:
    config.available_features.add("network-namespaces")
else:
    lit_config.warning(f"skipping tests on network namespaces: {hosts.stderr.strip()}")

if platform.machine() == "x86_64":
    config.available_features.add("x86-64")

if (build / "aarch64" / "bin" / "mc2-run").exists():
    config.available_features.add("aarch64")

if (build / "bin" / "ptxas").exists():
    config.available_features.add("ptxas")

if os.environ.get("MC2_TEST_FULL"):
    config.available_features.add("full")

if (build / "venv" / "bin" / "mc2-generate").exists():
    config.available_features.add("python-package")

if (build / "venv-vllm" / "bin" / "vllm").exists():
    config.available_features.add("vllm")

# Importing PyTorch takes seconds, so it is asked only where NVIDIA's driver is loaded.
if "python-package" in config.available_features and Path("/dev/nvidiactl").exists():
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if subprocess.run([build / "venv/bin/python", "-c", probe]).returncode == 0:
        config.available_features.add("pytorch-on-a-card")

if all((build / "models" / name).exists() for name in ("SmolLM2-135M-Instruct", "gpt2")):
    config.available_features.add("pretrained-models")
else:
    lit_config.warning("skipping tests on pretrained models: build/models does not have them")

if (build / "bin" / "mc2-bench").exists():
    config.available_features.add("benchmark-peers")
