"""Scenarios for NVIDIA's Python clients on two simulated GPUs. The argument names one."""

import array
import ctypes
import itertools
import os
import random
import resource
import sys
import threading
import time

import pynvml
from cuda.bindings import driver as cu
from cuda.bindings import nvrtc

MIB = 1 << 20
GIB = 1 << 30
INVALID = cu.CUresult.CUDA_ERROR_INVALID_VALUE
DESCRIPTOR = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
SOURCE = b"""
__device__ int offset = 5;
extern "C" __global__ void step(int *values, int factor) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    values[i] = values[i] * factor + offset;
}
extern "C" __global__ void nap_until(volatile int *words, int) {
    while (!words[0]) {
        words[1]++;
        __nanosleep(1000000);
    }
}
extern "C" __global__ void say(int *, int number) { printf("kernel %d\\n", number); }
extern "C" __global__ void split(int *, int) { asm volatile("bar.sync %0;" ::"r"(threadIdx.x / 32)); }
"""


def ok(result):
    assert result[0] == 0, result[0]
    return result[1] if len(result) == 2 else result[1:]


def start(device=0):
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(device))))


def used():
    free, total = ok(cu.cuMemGetInfo())
    return total - free


def compiled():
    program = ok(nvrtc.nvrtcCreateProgram(SOURCE, b"step.cu", 0, [], []))
    ok(nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=compute_90", b"--no-cache"]))
    ptx = b" " * ok(nvrtc.nvrtcGetPTXSize(program))
    ok(nvrtc.nvrtcGetPTX(program, ptx))
    return ptx


def kernels(*names):
    module = ok(cu.cuModuleLoadData(compiled()))
    return [ok(cu.cuModuleGetFunction(module, name)) for name in names]


def step_kernel():
    return kernels(b"step")[0]


def step_arguments(address, factor):
    return (int(address), factor), (ctypes.c_void_p, ctypes.c_int)


def compute():
    start()
    kernel, values = step_kernel(), array.array("i", range(512))
    stream = ok(cu.cuStreamCreate(0))
    address = ok(cu.cuMemAllocAsync(2048, stream))
    ok(cu.cuMemcpyHtoDAsync(address, values, 2048, stream))
    ok(cu.cuLaunchKernel(kernel, 4, 1, 1, 128, 1, 1, 0, stream, step_arguments(address, 3), 0))
    ok(cu.cuMemcpyDtoH(values, address, 2048))
    assert list(values) == [3 * i + 5 for i in range(512)]


def built_graph():
    start()
    kernel, value = step_kernel(), array.array("i", [1])
    address, graph = ok(cu.cuMemAlloc(4)), ok(cu.cuGraphCreate(0))
    ok(cu.cuMemcpyHtoD(address, value, 4))
    nodes = []
    for factor in (2, 10):
        node = cu.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = kernel, step_arguments(address, factor)
        node.gridDimX = node.gridDimY = node.gridDimZ = 1
        node.blockDimX = node.blockDimY = node.blockDimZ = 1
        nodes.append(ok(cu.cuGraphAddKernelNode(graph, None, 0, node)))
    ok(cu.cuGraphAddDependencies(graph, nodes[1:], nodes[:1], None, 1))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), 0))
    ok(cu.cuMemcpyDtoH(value, address, 4))
    assert value[0] == (1 * 10 + 5) * 2 + 5
    ok(cu.cuGraphAddDependencies(graph, nodes[:1], nodes[1:], None, 1))
    assert cu.cuGraphInstantiate(graph, 0)[0] == INVALID, "a cycle"


def agree():
    os.environ["CUDA_VISIBLE_DEVICES"] = "1,0"
    start()
    ok(cu.cuMemAlloc(GIB))
    pynvml.nvmlInit()
    idle, gpu = (pynvml.nvmlDeviceGetHandleByIndex(index) for index in (0, 1))
    uuid = pynvml.nvmlDeviceGetUUID(gpu)
    assert uuid[4:].replace("-", "") == ok(cu.cuDeviceGetUuid(0)).bytes.hex()
    bus = pynvml.nvmlDeviceGetPciInfo(gpu).busId
    assert int(ok(cu.cuDeviceGetByPCIBusId(bus.encode()))) == 0
    assert pynvml.nvmlDeviceGetMinorNumber(gpu) == 1
    assert "Simulated" in pynvml.nvmlDeviceGetName(gpu)
    assert pynvml.nvmlDeviceGetMigMode(gpu) == [0, 0]
    old = pynvml.nvmlDeviceGetMemoryInfo(gpu)
    new = pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2)
    assert (new.total, new.used) == (80 * GIB, GIB + 520 * MIB)
    assert (old.used, old.free) == (new.used + new.reserved, ok(cu.cuMemGetInfo())[0])
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)
    assert [(p.pid, p.usedGpuMemory) for p in processes] == [(os.getpid(), new.used)]
    assert pynvml.nvmlDeviceGetComputeRunningProcesses(idle) == []
    pynvml.nvmlShutdown()
    assert used() == new.used, "ending NVML made the process look dead"


def lazy():
    start()
    address, value = int(ok(cu.cuMemAlloc(70 * GIB))), array.array("i", [7])
    last = address + 70 * GIB - 4
    ok(cu.cuMemcpyHtoD(last, value, 4))
    ok(cu.cuMemsetD8(address, 0, 70 * GIB))
    ok(cu.cuMemcpyDtoH(value, last, 4))
    assert value[0] == 0
    assert cu.cuMemAlloc(10 * GIB)[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < GIB


def churn():
    start()
    dice, before, live = random.Random(1), used(), {}
    streams = [ok(cu.cuStreamCreate(0)) for _ in range(2)]
    word = array.array("i", [0])

    def free(address):
        ok(cu.cuMemcpyDtoH(word, address, 4))
        assert word[0] == live.pop(address), "two allocations overlapped"
        ok(dice.choice([cu.cuMemFree, lambda at: cu.cuMemFreeAsync(at, streams[0])])(address))

    for mark in range(600):
        size = 4 * dice.randrange(1, 1 << dice.randrange(1, 26))
        pooled = dice.random() < 0.5
        made = cu.cuMemAllocAsync(size, dice.choice(streams)) if pooled else cu.cuMemAlloc(size)
        live[int(ok(made))] = mark
        ok(cu.cuMemsetD32(made[1], mark, min(size // 4, 4096)))
        if dice.random() < 0.6:
            free(dice.choice(list(live)))
    assert used() > before
    for address in list(live):
        free(address)
    ok(cu.cuCtxSynchronize())
    assert used() == before


def bad_arguments():
    assert cu.cuDeviceGetCount()[0] == cu.CUresult.CUDA_ERROR_NOT_INITIALIZED
    ok(cu.cuInit(0))
    assert cu.cuMemAlloc(4)[0] == cu.CUresult.CUDA_ERROR_INVALID_CONTEXT
    assert cu.cuDeviceGet(2)[0] == cu.CUresult.CUDA_ERROR_INVALID_DEVICE
    start()
    address, before = int(ok(cu.cuMemAlloc(4 * MIB))), used()
    huge = (1 << 64) - 1
    for result in (cu.cuMemAlloc(huge), cu.cuMemAllocAsync(huge, 0), cu.cuMemAllocManaged(huge, 1)):
        assert result[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(None, ctypes.c_size_t(GIB)) == INVALID
    assert cu.cuMemAlloc(0)[0] == INVALID
    assert cu.cuMemFree(address + 512)[0] == INVALID
    assert cu.cuMemsetD32(address, 0, huge)[0] == INVALID
    assert cu.cuMemUnmap(address, 4 * MIB)[0] == INVALID
    assert cu.cuStreamQuery(cu.CUstream(64))[0] == cu.CUresult.CUDA_ERROR_INVALID_HANDLE
    assert used() == before
    ok(cu.cuMemFree(address))
    assert cu.cuMemFree(address)[0] == INVALID


def unsupported():
    start()
    address = ok(cu.cuMemAlloc(4))
    for _ in range(2):
        assert cu.cuIpcGetMemHandle(address)[0] == cu.CUresult.CUDA_ERROR_NOT_SUPPORTED
        table = ctypes.c_void_p(1)
        code = ctypes.CDLL("libcuda.so.1").cuGetExportTable(ctypes.byref(table), bytes(16))
        assert (code, table.value) == (cu.CUresult.CUDA_ERROR_NOT_SUPPORTED, None)
    assert cu.cuModuleLoadData(b"nonsense\0")[0] == cu.CUresult.CUDA_ERROR_INVALID_PTX


def launch(kernel, address, number=0, blocks=1, threads=1):
    """On a new stream, which it returns."""
    stream, arguments = ok(cu.cuStreamCreate(1)), step_arguments(address, number)
    ok(cu.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, 0))
    return stream


class Napper:
    """A kernel that runs until a copy on another stream stops it."""

    def __init__(self, kernel, blocks=1):
        self.words, self.other = ok(cu.cuMemAlloc(8)), ok(cu.cuStreamCreate(1))
        ok(cu.cuMemcpyHtoD(self.words, bytes(8), 8))
        self.stream = launch(kernel, self.words, blocks=blocks)
        while not self.naps():
            time.sleep(0.001)

    def naps(self):
        words = array.array("i", [0, 0])
        ok(cu.cuMemcpyDtoHAsync(words, self.words, 8, self.other))
        ok(cu.cuStreamSynchronize(self.other))
        return words[1]

    def stop(self):
        ok(cu.cuMemcpyHtoDAsync(self.words, b"stop", 4, self.other))
        ok(cu.cuStreamSynchronize(self.stream))

    def holds_up(self, call):
        context, codes = ok(cu.cuCtxGetCurrent()), []

        def attempt():
            ok(cu.cuCtxSetCurrent(context))
            codes.append(call()[0])

        thread = threading.Thread(target=attempt)
        thread.start()
        thread.join(0.2)
        waited = thread.is_alive()
        self.stop()
        thread.join()
        return waited and codes == [0]


def beside_an_endless_kernel():
    start()
    (nap_until, step), value = kernels(b"nap_until", b"step"), ok(cu.cuMemAlloc(4))
    began = time.monotonic()
    napper = Napper(nap_until)
    for _ in range(10):
        ok(cu.cuStreamSynchronize(launch(step, value)))
    assert napper.naps() < 1000 * (time.monotonic() - began) + 50, "it slept ahead of the clock"
    napper.stop()

    crowd = Napper(nap_until, blocks=132 * 32)
    assert crowd.holds_up(lambda: cu.cuStreamSynchronize(launch(step, value)))
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.003, "an idle context uses the CPU"


def calls_that_wait():
    start()
    (nap_until,), ptx, pinned = kernels(b"nap_until"), compiled(), array.array("i", range(4096))
    spare, address = ok(cu.cuModuleLoadData(ptx)), pinned.buffer_info()[0]
    ok(cu.cuMemHostRegister(address, 4096, 0))
    assert Napper(nap_until).holds_up(lambda: cu.cuModuleLoadData(ptx))
    assert Napper(nap_until).holds_up(lambda: cu.cuModuleGetFunction(spare, b"step"))
    assert Napper(nap_until).holds_up(lambda: cu.cuModuleUnload(spare))
    assert Napper(nap_until).holds_up(lambda: cu.cuMemHostUnregister(address))


def printing():
    start()
    (say,), libc = kernels(b"say"), ctypes.CDLL(None)
    stream = launch(say, 0, 1)
    while cu.cuStreamQuery(stream)[0] != 0:
        pass
    libc.puts(b"finished")
    ok(cu.cuStreamSynchronize(stream))
    libc.puts(b"synchronised")
    ok(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_PRINTF_FIFO_SIZE, 20))
    ok(cu.cuStreamSynchronize(launch(say, 0, 2, threads=32)))


def hang():
    start()
    split, step = kernels(b"split", b"step")
    stream = launch(split, 0, threads=64)
    for _ in range(20):
        ok(cu.cuStreamSynchronize(launch(step, ok(cu.cuMemAlloc(4)))))
    assert cu.cuStreamQuery(stream)[0] == cu.CUresult.CUDA_ERROR_NOT_READY


def physical(handle_type):
    access, where = cu.CUmemAccessDesc(), cu.CUmemAllocationProp()
    where.requestedHandleTypes = handle_type
    where.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    where.location.type = access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    return access, where


def used_pages():
    start()
    size = 2 * MIB
    address, found = ok(cu.cuMemAddressReserve(size, 0, 1 << 45, 0)), bytearray(size)
    assert int(address) == 1 << 45
    kinds = [cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_NONE, DESCRIPTOR]
    for kind, expected in itertools.product(kinds, ({0, 0xD1}, {7})):
        access, where = physical(kind)
        memory = ok(cu.cuMemCreate(size, where, 0))
        ok(cu.cuMemMap(address, size, 0, memory, 0))
        ok(cu.cuMemSetAccess(address, size, [access], 1))
        ok(cu.cuMemcpyDtoH(found, address, size))
        assert set(found) == expected
        ok(cu.cuMemcpyHtoD(address, b"\7" * size, size))
        ok(cu.cuMemUnmap(address, size))
        ok(cu.cuMemRelease(memory))


def many_exportable():
    start()
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    size, count, before, (access, where) = 32 * MIB, 2200, used(), physical(DESCRIPTOR)
    address = int(ok(cu.cuMemAddressReserve(count * size, 0, 0, 0)))
    for index in range(count):
        memory = ok(cu.cuMemCreate(size, where, 0))
        ok(cu.cuMemMap(address + index * size, size, 0, memory, 0))
        os.close(ok(cu.cuMemExportToShareableHandle(memory, DESCRIPTOR, 0)))
        ok(cu.cuMemRelease(memory))
    ok(cu.cuMemSetAccess(address, count * size, [access], 1))
    ok(cu.cuMemsetD8(address, 0, count * size))
    ok(cu.cuCtxSynchronize())
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < GIB
    ok(cu.cuMemUnmap(address, count * size))
    assert used() == before


globals()[sys.argv[1]]()
