"""The CUDA driver's functions that the library calls, with the same arguments and results.

Device memory is host memory. Work runs as it is enqueued, unless its stream is stalled or waits for one that is; then
it runs when the host synchronizes. So work that lacks an ordering sees stale values, as on a GPU.
"""

import ctypes
import os
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from cuda.bindings.driver import CUfunction, CUresult

from simulator import launches

OK = CUresult.CUDA_SUCCESS
DEVICES, MEMORY_BYTES, LEGACY = 2, 4 << 30, 1
STALL_SECONDS = 5  # after which a stall ends by itself
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 132,
    "CLOCK_RATE": 1_980_000,
    "MEMORY_CLOCK_RATE": 2_619_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 232448,
}


@dataclass
class Event:
    time: float | None = 0.0  # None while its stream has yet to reach it


@dataclass
class Stream:
    blocking: bool = True
    stalled: bool = False
    queue: deque = field(default_factory=deque)  # of work to call, and of events to wait for
    graph: list | None = None  # what is being captured


class Driver:
    def __init__(self):
        self.name = "NVIDIA H100 80GB HBM3"
        self.contexts = set()  # the devices that have one
        self.pinned = set()  # addresses of host memory that a copy reads only when its stream gets there
        self.allocations = {}  # by address: the bytes and their device
        self._kernels, self._handles = {}, count(256)
        self._streams = defaultdict(Stream)
        self._thread, self._changed = threading.local(), threading.Condition()
        self._microseconds, self._process = 0.0, None

    def stall(self, stream):
        self._streams[stream or LEGACY].stalled = True

    def is_idle(self):
        return not any(stream.stalled or stream.graph is not None for stream in list(self._streams.values()))

    def synchronize(self):
        with self._changed:
            for stream in self._streams.values():
                stream.stalled = False
            self._advance()

    def allocate(self, size, device):
        """An address that is a multiple of 256, of bytes that are all 0xFF."""
        if size > MEMORY_BYTES:
            raise MemoryError
        block = np.full(size + 256, 0xFF, np.uint8)
        address = block.ctypes.data + -block.ctypes.data % 256
        self.allocations[address] = block, device
        return address

    def _enqueue(self, handle, work):
        with self._changed:
            if self._breaks_a_capture(handle):
                return (CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,)
            stream = self._streams[int(handle) or LEGACY]
            (stream.queue if stream.graph is None else stream.graph).append(work)
            self._advance()
        return (OK,)

    def _breaks_a_capture(self, handle):
        capturing = (stream.blocking and stream.graph is not None for stream in list(self._streams.values()))
        return int(handle) <= LEGACY and any(capturing)

    def _advance(self):
        def is_ready(stream):
            return stream.queue and not stream.stalled and getattr(stream.queue[0], "time", 0) is not None

        while stream := next(filter(is_ready, list(self._streams.values())), None):
            if callable(work := stream.queue.popleft()):
                work()
        self._changed.notify_all()

    @property
    def _stack(self):
        return vars(self._thread).setdefault("stack", [])

    def _status(self):
        return CUresult.CUDA_ERROR_NOT_INITIALIZED if self._process not in (None, os.getpid()) else OK

    # Devices and contexts. A context is its device's index plus one.

    def cuInit(self, flags):
        self._process = self._process or os.getpid()
        return (self._status(),)

    def cuDriverGetVersion(self):
        return OK, 13000

    def cuGetErrorString(self, status):
        return OK, b"simulated"

    def cuDeviceGetCount(self):
        return OK, DEVICES

    def cuDeviceGet(self, index):
        return self._status(), index

    def cuDeviceGetName(self, length, device):
        return OK, self.name.encode() + b"\0"

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        self.contexts.add(device)
        return self._status(), device + 1

    def cuDevicePrimaryCtxGetState(self, device):
        return OK, 0, int(device in self.contexts)

    def cuCtxGetCurrent(self):
        return self._status(), self._stack[-1] if self._stack else 0

    def cuCtxGetDevice(self):
        return OK, self._stack[-1] - 1

    def cuCtxPushCurrent(self, context):
        self._stack.append(context)
        return (self._status(),)

    def cuCtxPopCurrent(self):
        return OK, self._stack.pop()

    def cuCtxCreate(self, parameters, flags, device):
        self._stack.append(next(self._handles))
        return OK, self._stack[-1]

    def cuCtxDestroy(self, context):
        self._stack.remove(context)
        return (OK,)

    def cuCtxSynchronize(self):
        self.synchronize()
        return (OK,)

    # Kernels.

    def cuModuleLoadData(self, image):
        return OK, (launches.module_of(image.decode()), self._stack[-1])

    def cuModuleGetFunction(self, module, name):
        if name.decode() not in module[0].kernels:
            return CUresult.CUDA_ERROR_NOT_FOUND, None
        self._kernels[handle := next(self._handles)] = (*module, name.decode())
        return OK, CUfunction(handle)

    def cuModuleGetGlobal(self, module, name):
        return OK, module[0].findings.ctypes.data, module[0].findings.nbytes

    def cuFuncGetName(self, function):
        return OK, self._kernels[int(function)][2].encode()

    def cuFuncGetAttribute(self, attribute, function):
        return OK, 0

    def cuFuncSetAttribute(self, function, attribute, value):
        return (OK,)

    def cuOccupancyMaxPotentialBlockSize(self, function, *_):
        return OK, 4 * 132, 256

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        module, context, name = self._kernels[int(function)]
        if self._status() or self._stack[-1:] != [context]:
            return (self._status() or CUresult.CUDA_ERROR_INVALID_CONTEXT,)
        if not config.gridDimX or config.sharedMemBytes > ATTRIBUTES["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]:
            return (CUresult.CUDA_ERROR_INVALID_VALUE,)
        arguments, blocks = module.read(ctypes.c_void_p.from_address(parameters).value), config.gridDimX

        def work():
            module.run(name, arguments)
            self._microseconds += 2 + blocks / 1000

        return self._enqueue(config.hStream, work)

    # Memory.

    def cuMemPoolCreate(self, properties):
        return OK, properties.location.id

    def cuMemPoolSetAttribute(self, *_):
        return (OK,)

    def cuMemAllocFromPoolAsync(self, size, pool, stream):
        try:
            return OK, self.allocate(size, pool)
        except MemoryError:
            return CUresult.CUDA_ERROR_OUT_OF_MEMORY, None

    def cuMemFreeAsync(self, address, stream):
        if self._streams[stream or LEGACY].graph is not None:  # the graph keeps it
            return (OK,)
        return self._enqueue(stream, lambda: self.allocations.pop(address)[0].fill(0xFF))

    def cuPointerGetAttribute(self, attribute, address):
        """The device. Memory that was not allocated here is on the first."""
        blocks = list(self.allocations.items())
        return OK, next((device for at, (block, device) in blocks if 0 <= address - at < block.size - 256), 0)

    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        source = source if source in self.pinned else ctypes.string_at(source, size)
        return self._enqueue(stream, lambda: ctypes.memmove(to, source, size))

    def cuMemcpyDtoHAsync(self, to, source, size, stream):
        return self._enqueue(stream, lambda: ctypes.memmove(to, source, size))

    def cuMemsetD32Async(self, to, word, words, stream):
        return self._enqueue(stream, lambda: launches.array_at(to, np.uint32, (words,), (1,)).fill(word))

    # Streams, events and graphs.

    def cuStreamCreate(self, flags):
        self._streams[handle := next(self._handles)] = Stream(blocking=not flags)
        return OK, handle

    def cuStreamDestroy(self, stream):
        del self._streams[stream]
        return (OK,)

    def cuStreamSynchronize(self, stream):
        return self.cuCtxSynchronize() if self.cuStreamQuery(stream)[0] or int(stream) <= LEGACY else (OK,)

    def cuStreamQuery(self, handle):
        stream = self._streams[handle or LEGACY]
        return (CUresult.CUDA_ERROR_NOT_READY if stream.stalled or stream.queue else OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        return self._enqueue(stream, event)

    def cuEventCreate(self, flags):
        return OK, Event()

    def cuEventRecord(self, event, stream):
        event.time = None
        return self._enqueue(stream, lambda: setattr(event, "time", self._microseconds))

    def cuEventSynchronize(self, event):
        with self._changed:
            if not self._changed.wait_for(lambda: event.time is not None, STALL_SECONDS):
                self.synchronize()
        return (OK,)

    def cuEventElapsedTime(self, start, end):
        return OK, (end.time - start.time) / 1000

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return OK, mode

    def cuStreamIsCapturing(self, stream):
        if self._breaks_a_capture(stream):
            return CUresult.CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, None
        return OK, int(self._streams[stream or LEGACY].graph is not None)

    def cuStreamBeginCapture(self, stream, mode):
        self._streams[stream].graph = []
        return (OK,)

    def cuStreamEndCapture(self, stream):
        graph, self._streams[stream].graph = self._streams[stream].graph, None
        return OK, graph

    def cuGraphInstantiate(self, graph, flags):
        return OK, graph

    def cuGraphLaunch(self, graph, stream):
        return self._enqueue(stream, lambda: [work() for work in (*graph, self._tick)])

    def _tick(self):
        self._microseconds += 1

    def cuEventDestroy(self, _):
        return (OK,)

    cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy
