"""The few things that differ between the CPU and CUDA."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from apexq_core.config import Precision


def compute_dtype(device: str, precision: Precision) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively; emulated, it is slower than float32."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can lower it
        native = allowed and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native and precision == "mixed" else torch.float32


def captured(function: Callable[[], None]) -> Callable[[], None]:
    """`function` as one CUDA graph. It really runs a few times first: the caller undoes the effects."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    gc.collect()  # a graph that is freed in mid-capture ends it (pytorch#161037)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        function()
    return graph.replay


def host_buffer(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
    """Uninitialised host memory that `device` can copy to and from without stalling the host."""
    return torch.empty(shape, dtype=dtype, pin_memory=device == "cuda")


def fence(device: str) -> Callable[[], None]:
    """A function that sleeps until the work queued on `device` so far is done."""
    if device != "cuda":
        return lambda: None
    event = torch.cuda.Event(blocking=True)
    event.record()
    return event.synchronize


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
