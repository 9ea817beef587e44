// y = silu(gate) * up, the activation of a gated feed-forward layer, computed in single precision.
// x: tokens x (2 hidden) half, each row the gate and then the up projection; y: tokens x hidden
// half. hidden is a multiple of 8. One block a token.
// Launch: 2048 tokens, hidden = 14336, grid tokens, block 256.
#include <cuda_fp16.h>

__device__ __forceinline__ float silu(float v) { return __fdividef(v, 1.f + __expf(-v)); }

extern "C" __global__ void swiglu(const uint4* __restrict__ x, uint4* __restrict__ y, int hidden) {
  const int vectors = hidden / 8;
  x += size_t(blockIdx.x) * 2 * vectors;
  y += size_t(blockIdx.x) * vectors;

  for (int j = threadIdx.x; j < vectors; j += blockDim.x) {
    const uint4 gate = x[j], up = x[vectors + j];
    uint4 result;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const float2 g = __half22float2(reinterpret_cast<const half2*>(&gate)[i]);
      const float2 u = __half22float2(reinterpret_cast<const half2*>(&up)[i]);
      reinterpret_cast<half2*>(&result)[i] = __floats2half2_rn(silu(g.x) * u.x, silu(g.y) * u.y);
    }
    y[j] = result;
  }
}
