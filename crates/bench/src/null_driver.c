/* A libcuda that does nothing, so that all the time in a call is ours. Only copies to and from the
 * host are made. Every function that the benchmark, the shim or the broker calls is here,
 * since the shim would skip one that is missing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <emmintrin.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static unsigned char uuid[16];
static __thread uintptr_t current;

int cuInit(void) {
    /* Be whichever GPU the process was told to use. */
    const char *text = getenv("CUDA_VISIBLE_DEVICES");
    for (int i = 0, length = 0; text && i < 16; i++, text += length) {
        if (sscanf(text, i ? "%*[-]%2hhx%n" : "GPU-%2hhx%n", &uuid[i], &length) != 1 &&
            sscanf(text, "%2hhx%n", &uuid[i], &length) != 1)
            break;
    }
    return 0;
}

int cuDeviceGetUuid_v2(unsigned char *out) {
    for (int i = 0; i < 16; i++) out[i] = uuid[i];
    return 0;
}

int cuMemAlloc_v2(uint64_t *out, size_t bytes) {
    static uint64_t next = 1ull << 40;
    *out = next += bytes;
    return 0;
}

int cuCtxSetCurrent(uintptr_t context) {
    current = context;
    return 0;
}

int cuStreamGetCtx(uintptr_t stream, uintptr_t *out) {
    *out = 0x1000;
    return 0;
}

/* Device addresses wrap around one mapping, which is twice as long so that no copy leaves it. */
#define DEVICE_BYTES (4ull << 30)
static char *device;

static void *map(size_t bytes) {
    return mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

__attribute__((constructor)) static void map_device(void) { device = map(2 * DEVICE_BYTES); }

/* Past the caches, as a copy engine writes. memcpy does so only for the largest sizes, and would
 * make the same bytes a third slower in pieces. The order is that of the sandbox's streaming.rs. */
static void stream(char *to, const char *from, size_t bytes) {
    size_t head = -(uintptr_t)to % 64, at = head < bytes ? head : bytes;
    memcpy(to, from, at);
    for (; at + 16384 <= bytes; at += 16384) {
        for (size_t index = 0; index < 256; index++) {
            size_t line = at + index % 4 * 4096 + (index % 4 * 1024 + index / 4 * 64) % 4096;
            _mm_prefetch(from + line + 16384, _MM_HINT_T1);
            const __m128i_u *in = (const void *)(from + line);
            __m128i *out = (void *)(to + line), a = in[0], b = in[1], c = in[2], d = in[3];
            _mm_stream_si128(out, a);
            _mm_stream_si128(out + 1, b);
            _mm_stream_si128(out + 2, c);
            _mm_stream_si128(out + 3, d);
        }
    }
    _mm_sfence();
    memcpy(to + at, from + at, bytes - at);
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes) {
    stream(device + to % DEVICE_BYTES, from, bytes);
    return 0;
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes) {
    stream(to, device + from % DEVICE_BYTES, bytes);
    return 0;
}

int cuMemcpyHtoDAsync_v2(uint64_t, const void *, size_t) __attribute__((alias("cuMemcpyHtoD_v2")));
int cuMemcpyDtoHAsync_v2(void *, uint64_t, size_t) __attribute__((alias("cuMemcpyDtoH_v2")));

int cuMemHostAlloc(void **out, size_t bytes) {
    *out = map(bytes);
    return 0;
}

int cuMemHostGetDevicePointer_v2(void **out, void *host) {
    *out = host;
    return 0;
}

int cuMemAddressReserve(uint64_t *out, size_t bytes, size_t alignment, uint64_t wanted) {
    *out = wanted;
    return 0;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    *available = *total = DEVICE_BYTES;
    return 0;
}

int cuModuleGetGlobal_v2(uint64_t *address, size_t *bytes) {
    *bytes = 4096;
    return cuMemAlloc_v2(address, *bytes);
}

/* The benchmark's kernel takes only 64-bit parameters. */
int cuFuncGetParamInfo(uintptr_t function, size_t index, size_t *offset, size_t *bytes) {
    *offset = index * (*bytes = 8);
    return 0;
}

int cuLinkComplete(uintptr_t link, const char **cubin, size_t *bytes) {
    *bytes = strlen(*cubin = "nothing");
    return 0;
}

#define GIVES(name, type, value) int name(type *out) { *out = value; return 0; }
GIVES(cuCtxGetCurrent, uintptr_t, current)
GIVES(cuCtxGetDevice, int, 0)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceGetAttribute, int, 128)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDevicePrimaryCtxRetain, uintptr_t, 0x1000)
GIVES(cuDeviceTotalMem_v2, size_t, 80ull << 30)
GIVES(cuDriverGetVersion, int, 12090)
GIVES(cuEventCreate, uintptr_t, 0x2000)
GIVES(cuFuncGetAttribute, int, 128)
GIVES(cuMemCreate, uintptr_t, 0x6000)
GIVES(cuMemGetAllocationGranularity, size_t, 2 << 20)
GIVES(cuModuleGetFunction, uintptr_t, 0x3000)
GIVES(cuModuleLoadData, uintptr_t, 0x4000)
GIVES(cuStreamCreate, uintptr_t, 0x5000)
GIVES(cuStreamCreateWithPriority, uintptr_t, 0x5000)

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuCtxPushCurrent_v2)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuDeviceGetName)
SUCCEEDS(cuDevicePrimaryCtxSetFlags_v2)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventSynchronize)
SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuLinkAddData_v2)
SUCCEEDS(cuLinkCreate_v2)
SUCCEEDS(cuLinkDestroy)
SUCCEEDS(cuMemAddressFree)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuMemHostRegister_v2)
SUCCEEDS(cuMemHostUnregister)
SUCCEEDS(cuMemMap)
SUCCEEDS(cuMemRelease)
SUCCEEDS(cuMemSetAccess)
SUCCEEDS(cuMemUnmap)
SUCCEEDS(cuMemsetD32Async)
SUCCEEDS(cuMemsetD8Async)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamGetFlags)
SUCCEEDS(cuStreamIsCapturing)
SUCCEEDS(cuStreamQuery)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuThreadExchangeStreamCaptureMode)

int cuGetProcAddress_v2(const char *name, void **out) {
    Dl_info self;
    dladdr(uuid, &self);
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    char newer[128];
    snprintf(newer, sizeof newer, "%s_v2", name);
    if (!(*out = dlsym(library, newer))) *out = dlsym(library, name);
    return 0;
}
