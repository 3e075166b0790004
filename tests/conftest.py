import os
import sys
from pathlib import Path

import jax
import pytest

import dpgjax
from dpgjax.machine import use_compilation_cache

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "docs" / "examples"
sys.path.append(str(EXAMPLES))
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (ROOT, ROOT / "tests", EXAMPLES)))
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
jax.config.update("jax_num_cpu_devices", 2)
# Compilation is most of the suite's time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
# On a GPU, the workers share its memory, and tests compare exactly or to float32's rounding.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
os.environ["XLA_FLAGS"] += " --xla_gpu_enable_triton_gemm=false --xla_gpu_deterministic_ops=true"
dpgjax.tune_cpu()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One for all workers and their subprocesses, and not the user's own."""
    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str(base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)
    use_compilation_cache()


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
