// y = W x for one decoded token. W: rows x cols, 4 bits a weight; x: cols half; y: rows half.
// Each group of 128 weights in a row has a (scale, zero) pair of halves, zero being a whole number:
// w = scale * (q - zero). A 32-bit word holds 8 weights, the even ones in its low half and the odd
// ones in its high half, so that one mask yields a half2 of neighbours.
// A warp computes 4 rows, which share its loads of x. rows is a multiple of 4, cols of 128.
// Launch: rows = 28672, cols = 8192, grid rows / 16, block 128.
#include <cuda_fp16.h>

constexpr int kWarps = 4;
constexpr int kRowsPerWarp = 4;
constexpr int kGroup = 128;  // weights that share a scale
constexpr int kChunk = 32;   // weights in one 16-byte load

// Pair `index` of a word as 1024 + q: a nibble in the mantissa of 1024.0 needs no conversion.
__device__ __forceinline__ half2 biased_pair(unsigned word, int index) {
  unsigned bits;  // (word >> 4 index) & 0x000f000f | 0x64006400
  asm("lop3.b32 %0, %1, 0x000f000f, 0x64006400, 0xea;" : "=r"(bits) : "r"(word >> (4 * index)));
  return *reinterpret_cast<const half2*>(&bits);
}

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    gemv_q4(const uint4* __restrict__ weights, const half2* __restrict__ groups,
            const uint4* __restrict__ x, half* __restrict__ y, int rows, int cols) {
  const int lane = threadIdx.x % 32;
  const int row = (blockIdx.x * kWarps + threadIdx.x / 32) * kRowsPerWarp;
  if (row >= rows) return;
  const int chunks = cols / kChunk, groups_per_row = cols / kGroup;
  weights += size_t(row) * chunks;
  groups += size_t(row) * groups_per_row;

  float sum[kRowsPerWarp] = {};
  for (int chunk = lane; chunk < chunks; chunk += 32) {
    uint4 input[4];
#pragma unroll
    for (int i = 0; i < 4; i++) input[i] = x[chunk * 4 + i];
    const half2* pairs = reinterpret_cast<const half2*>(input);

#pragma unroll
    for (int r = 0; r < kRowsPerWarp; r++) {
      const uint4 packed = weights[r * chunks + chunk];
      const unsigned words[4] = {packed.x, packed.y, packed.z, packed.w};
      const half2 group = groups[r * groups_per_row + chunk / (kGroup / kChunk)];
      const half2 bias = __hadd2(__high2half2(group), __float2half2_rn(1024.f));

      // One chunk is summed in half precision, the chunks in single precision.
      half2 dot = __float2half2_rn(0.f);
#pragma unroll
      for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int j = 0; j < 4; j++) {
          dot = __hfma2(__hsub2(biased_pair(words[i], j), bias), pairs[4 * i + j], dot);
        }
      }
      sum[r] += __low2float(group) * (__low2float(dot) + __high2float(dot));
    }
  }

#pragma unroll
  for (int r = 0; r < kRowsPerWarp; r++) {
    for (int offset = 16; offset > 0; offset /= 2) sum[r] += __shfl_xor_sync(~0u, sum[r], offset);
    if (lane == 0) y[row + r] = __float2half_rn(sum[r]);
  }
}
