"""Asks the CUDA driver, which honours CUDA_VISIBLE_DEVICES, for what torch would take seconds to say."""

import ctypes
import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

_CAPABILITY = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_BUILDS = "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/"


class Gpu(NamedTuple):
    free_bytes: int = 0
    total_bytes: int = 0
    problem: str = ""


@cache
def probe() -> Gpu:
    torch = find_spec("torch")
    assert torch is not None and torch.origin is not None
    build = runpy.run_path(str(Path(torch.origin).with_name("version.py")))["cuda"]
    try:
        return ask(ctypes.CDLL("libcuda.so.1"), build)
    except OSError:
        return Gpu()


def ask(driver: Any, build: str | None) -> Gpu:
    """`build` is the CUDA version of the installed torch."""
    version, major, minor = (ctypes.c_int() for _ in range(3))
    free, total, context = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p()
    if driver.cuInit(0) or driver.cuDeviceTotalMem_v2(ctypes.byref(total), 0):
        return Gpu()
    driver.cuDriverGetVersion(ctypes.byref(version))
    for value, attribute in zip((major, minor), _CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    if problem := _mismatch(build, version.value // 1000, (major.value, minor.value)):
        return Gpu(problem=problem)
    if driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        return Gpu(problem="the GPU is full or reserved; choose another with CUDA_VISIBLE_DEVICES")
    driver.cuCtxPushCurrent_v2(context)
    failed = driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(ctypes.c_size_t()))
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(0)
    return Gpu(total.value if failed else free.value, total.value)


def _mismatch(build: str | None, driver: int, capability: tuple[int, int]) -> str:
    """torch's builds for CUDA 12.6 have kernels from Maxwell to Hopper, and later ones from Turing on."""
    older = capability < (7, 5) or (driver < 13 and capability < (10, 0))
    remedy = f"to use it: {_BUILDS}{'cu126' if older else 'cu130'}"
    if build is None:
        return f"the installed torch is built without CUDA, and there is a GPU; {remedy}"
    cuda = tuple(map(int, build.split(".")))
    if driver < cuda[0]:
        return f"torch needs CUDA {build}, and the GPU's driver has {driver}; update the driver or, {remedy}"
    if not ((5, 0) <= capability < (10, 0) if cuda < (12, 8) else capability >= (7, 5)):
        return f"this torch has no kernels for this GPU (sm_{10 * capability[0] + capability[1]}); {remedy}"
    return ""
