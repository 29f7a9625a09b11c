#include <cstddef>
#define KERNEL extern "C" __global__ void
#define EACH(i, n) for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)

struct Matrix { int rows, columns; double scale; float *cells; };
struct Table { float *all[3]; };
struct Link { Link *next; int value; };

__device__ int total;
__constant__ float factor;

KERNEL saxpy(const float *x, float *y, size_t n) { EACH(i, n) y[i] += factor * x[i]; }
KERNEL optional(const float *bias, float *y, size_t n) { EACH(i, n) y[i] = bias ? bias[i] : 0; }
KERNEL gather(const long *index, const float *from, float *to, size_t n) { EACH(i, n) to[i] = from[index[i]]; }
KERNEL bytes(const long *index, char *to, size_t n) { EACH(i, n) to[index[i]] = 1; }
KERNEL sparse(const long *rows, const float *values, float *to) {
    float sum = 0;
    for (long i = rows[threadIdx.x]; i < rows[threadIdx.x + 1]; i++) sum += values[i];
    to[threadIdx.x] = sum;
}
KERNEL structures(Matrix from, Matrix to) { EACH(i, from.rows) to.cells[i] = from.scale * from.cells[i * from.columns]; }
KERNEL indexed(const __grid_constant__ Table table) { table.all[blockIdx.x][threadIdx.x] = 1; }
KERNEL count(const int *values) {
    __shared__ int staged[32];
    staged[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    atomicAdd(&total, staged[31 - threadIdx.x]);
}

__device__ __noinline__ void copy(Matrix to, const float *from) { to.cells[threadIdx.x] = from[threadIdx.x]; }
__device__ __noinline__ float *row(float *cells, size_t index) { return cells + 64 * index; }
KERNEL calls(float *a, float *b, float *c) { copy({1, 1, 1, row(b, blockIdx.x)}, row(a, 2)); }

KERNEL stored(float **all) { all[blockIdx.x][threadIdx.x] = 1; }
KERNEL stored_bytes(char **all, size_t at) { all[blockIdx.x][at] = 1; }
KERNEL walk(Link *link) { for (; link; link = link->next) link->value++; }
KERNEL shuffled(float *a) { *(float *)__shfl_sync(~0u, (unsigned long long)(a + threadIdx.x), 0) = 1; }
