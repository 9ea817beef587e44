// Kernels that need more than a plain launch, and ones that only look as if they did.
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
#define KERNEL extern "C" __global__ void
#define T threadIdx.x

struct Node { float value; Node* next; };
struct Views { const float* x[2]; };
__device__ float* unset[4];
__device__ float row[4];
__device__ float* set = row;

__device__ __noinline__ void wait_for(cg::grid_group& grid) { grid.sync(); }
__device__ __noinline__ float first_of(const float* p) { return p[0]; }
__device__ __noinline__ float* pick(float** table) { return table[T]; }

KERNEL steps(float* x, int n) { for (int i = 0; i < n; ++i) { x[T] += 1; cg::this_grid().sync(); } }
KERNEL sync_in_a_call(float* x, int n) { auto grid = cg::this_grid(); wait_for(grid); x[T] = n; }
KERNEL grid_rank(float* x, int n) { x[cg::this_grid().thread_rank()] = cg::this_grid().is_valid(); }

__device__ void exchange(float* x) {
  __shared__ float own;
  own = x[T];
  cg::this_cluster().sync();
  x[T] = *cg::this_cluster().map_shared_rank(&own, cg::this_cluster().block_rank() ^ 1);
  cg::this_cluster().sync();
}
KERNEL any_cluster(float* x, int n) { exchange(x); }
KERNEL __cluster_dims__(2) pair(float* x, int n) { exchange(x); }
KERNEL __cluster_dims__(16) sixteen(float* x, int n) { exchange(x); }

KERNEL tensor_copy(const void* map, int n) {
  asm volatile("cp.async.bulk.prefetch.tensor.1d.L2.global [%0, {%1}];" ::"l"(map), "r"(n));
}
KERNEL textured(float* x, cudaTextureObject_t t) { x[T] = tex1Dfetch<float>(t, T); }

KERNEL batched(float** table, int n) { table[blockIdx.x][T] = n; }
KERNEL as_integers(const size_t* table, int n) { ((char*)table[0])[T + n] = 1; }
KERNEL linked(Node* node, int n) { for (; node; node = node->next) node->value = n; }
KERNEL staged(float** table, int n) {
  __shared__ float* rows[32];
  rows[T] = table[T];
  __syncthreads();
  rows[n][T] = 1;
}
KERNEL to_a_call(float** table, float* y) { y[T] = first_of(table[T]); }
KERNEL from_a_call(float** table, int n) { pick(table)[T] = n; }
KERNEL in_a_variable(float* x, int n) { x[T] = unset[n][T]; }
KERNEL optional(float** table, float* y) { y[T] = table ? table[0][T] : 1; }

KERNEL gather(const long long* at, float* y) { y[T] = y[at[at[T]]]; }
KERNEL byte_offsets(const size_t* at, char* y) { y[at[T]] = 1; }
KERNEL offsets_in_rows(char** rows, const size_t* at) { rows[T][at[T]] = 1; }
KERNEL offsets_in_shared(const size_t* at, char* y) {
  __shared__ size_t own[32];
  __shared__ char bytes[32];
  own[T] = at[T];
  bytes[at[T]] = T;
  __syncthreads();
  y[own[T ^ 1]] = bytes[own[T ^ 2]];
}
KERNEL offsets_in_local(const size_t* at, char* y) {
  char own[32];
  for (int i = 0; i < 32; ++i) own[i] = y[i];
  y[T] = own[at[T]] + ((char*)set)[at[T]];
}
KERNEL unused_null(const size_t* at, char* y) { if (at[0]) y[at[T]] = 1; }
KERNEL own_table(float** table, float* y) { table[T] = y + T; __syncthreads(); *table[T ^ 1] = 1; }
KERNEL set_variable(float* x, int n) { x[T] = set[n]; }
KERNEL views(Views v, const size_t* at) { row[0] = *((const char*)v.x[T] + at[T]); }
