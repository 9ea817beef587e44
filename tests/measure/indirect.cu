// Kernels with tables, tensor maps and clusters. fake_gpu.py has their twins.
__device__ char marker[] = "<right,50000>";

struct alignas(64) CUtensorMap { unsigned long long opaque[16]; };  // NVRTC has no cuda.h.
struct Outputs { int n; float** rows; };
struct Others { int gain; CUtensorMap b; const CUtensorMap* out; };

extern "C" __global__ void add_tables(const float* rows[], Outputs to) {
  if (threadIdx.x < to.n && rows[blockIdx.x])
    to.rows[blockIdx.x][threadIdx.x] += rows[blockIdx.x][threadIdx.x];
}

__device__ unsigned on_chip(const void* p) { return __cvta_generic_to_shared(p); }

__device__ void load(float* tile, const CUtensorMap* map, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(on_chip(tile)), "l"(map), "r"(32 * blockIdx.x),
      "r"(8 * blockIdx.y), "r"(barrier) : "memory");
}

// out = a + gain * b, in tiles of 8 rows and 32 columns. That of `out` has the 128-byte swizzle.
extern "C" __global__ void add_tiles(const __grid_constant__ CUtensorMap a,
                                     const __grid_constant__ Others o) {
  __shared__ alignas(1024) float tiles[3][256];
  __shared__ unsigned long long arrived;
  unsigned t = threadIdx.x, barrier = on_chip(&arrived), done = 0;
  if (t == 0) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 2048;" ::"r"(barrier) : "memory");
    load(tiles[0], &a, barrier);
    load(tiles[1], &o.b, barrier);
  }
  __syncthreads();
  while (!done)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                 " selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(barrier) : "memory");
  tiles[2][t ^ (t / 32 * 4)] = tiles[0][t] + o.gain * tiles[1][t];
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  if (t == 0) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 ::"l"(o.out), "r"(32 * blockIdx.x), "r"(8 * blockIdx.y), "r"(on_chip(tiles[2]))
                 : "memory");
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
  }
}

extern "C" __global__ void ranks(unsigned* out) {
  asm volatile("griddepcontrol.wait; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  unsigned rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  out[blockIdx.x] = rank;
}
