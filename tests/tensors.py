"""PyTorch tensors, streams and graphs on the GPU at hand, be it real or simulated."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from cuda.bindings import driver
from simulator import DRIVER
from support import REAL_GPU, optional

from gemm.runtime import executable
from gemm.runtime.calling import checked
from gemm.runtime.device import get_device

torch = optional("torch")
bench = optional("gemm.tuning.bench")
if not REAL_GPU:
    from simulator import pytorch as simulated

DEVICE = "cuda" if REAL_GPU else "cpu"
bench.DEVICE = DEVICE
STALL_CYCLES = 400_000_000


def cuda(x):
    return torch.tensor(x, dtype=torch.float32, device=DEVICE)


def full(shape, value=1.0):
    return torch.full(shape, float(value), device=DEVICE)


def dirty_bytes(size):
    return torch.full((size,), 0xFF, dtype=torch.uint8, device="cuda") if REAL_GPU else simulated.dirty(size)


def moved(x, device):
    """A copy on that GPU."""
    return x.cuda(device) if REAL_GPU else simulated.placed(x.clone(), device)


def device_of(x):
    return x.get_device() if REAL_GPU else simulated.device_of(x)


def on_host(x, pinned=False):
    if REAL_GPU:
        return x.cpu().pin_memory() if pinned else x.cpu()
    x = simulated.placed(x.clone(), simulated.HOST)
    DRIVER.pinned = {x.data_ptr()} if pinned else set()
    return x


def stored(x, letter):
    """The same matrices, transposed in memory if the letter is T."""
    return x.mT.contiguous().mT if letter == "T" else x


def new_stream():
    """The handle of a stream that does not wait for the legacy one."""
    return torch.cuda.Stream().cuda_stream if REAL_GPU else DRIVER.cuStreamCreate(1)[1]


def on(stream):
    """Makes the stream PyTorch's current one."""
    if not REAL_GPU:
        return simulated.using(0, stream)
    return torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream())


def stall(stream):
    """Holds back what comes next on the stream, for long enough that the host and other streams run ahead."""
    synchronize()
    with on(stream):
        torch.cuda._sleep(STALL_CYCLES) if REAL_GPU else DRIVER.stall(stream)


def synchronize():
    with get_device(0):
        checked(driver.cuCtxSynchronize())


@contextmanager
def captured():
    """A CUDA graph of the block's products, with a method `replay`."""
    if REAL_GPU:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph
        return
    stream, graph = new_stream(), SimpleNamespace()
    DRIVER.cuStreamBeginCapture(stream, None)
    with on(stream):
        yield graph
    work, memory = DRIVER.cuStreamEndCapture(stream)[1], simulated.allocator.in_flight
    graph.replay = lambda kept=memory: DRIVER.cuGraphLaunch(work, 0)


def allocations():
    """How many PyTorch has made on the GPU so far, or in the simulation, made for the library."""
    return torch.cuda.memory_stats()["allocation.all.allocated"] if REAL_GPU else simulated.allocator.count


@contextmanager
def memory_left(size):
    """PyTorch can allocate about that many bytes more."""
    if not REAL_GPU:
        with mock.patch.object(simulated.allocator, "largest", size):
            yield
        return
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + size) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@contextmanager
def launches():
    """The step, such as multiply, of each of the library's kernels that is launched in the block, in any thread."""
    names, launch = [], executable.cuLaunchKernelEx

    def recording(config, function, *rest):
        result = launch(config, function, *rest)
        if not result[0]:
            names.append(checked(driver.cuFuncGetName(function)).decode().split("_")[1])
        return result

    with mock.patch.object(executable, "cuLaunchKernelEx", recording):
        yield names
