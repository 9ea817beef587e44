// Causal attention, O = softmax(scale * Q K^T) V, on tensor cores with an online softmax.
// Q, K, V, O: heads x length x 128 half; length is a multiple of 64 and scale is positive.
// A block takes 64 queries, 16 a warp, and walks over the keys 64 at a time. V is copied in while
// the scores are computed, and the next K while they are applied. Needs sm_80 or later.
// Launch: 32 heads, length = 4096, grid (heads, length / 64), block 128.
#include <cuda_fp16.h>

constexpr int kThreads = 128;
constexpr int kDim = 128;
constexpr int kTile = 64;
constexpr int kVectors = kDim / 8;  // 16-byte vectors in a row
constexpr float kLog2E = 1.44269504f;
constexpr float kMasked = -1e30f;

// The padding puts the 8 rows that ldmatrix reads together on different banks.
using Tile = half[kTile][kDim + 8];

__device__ __forceinline__ unsigned shared_address(const void* p) {
  return static_cast<unsigned>(__cvta_generic_to_shared(p));
}

__device__ __forceinline__ void start_copy(Tile& tile, const half* source) {
  const int first = threadIdx.x / kVectors, col = threadIdx.x % kVectors * 8;
#pragma unroll
  for (int row = 0; row < kTile; row += kThreads / kVectors) {
    const unsigned to = shared_address(&tile[first + row][col]);
    const half* from = source + (first + row) * kDim + col;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(to), "l"(from) : "memory");
  }
}

// Waits for the whole block's copies, and for its reads of the tile that is overwritten next.
__device__ __forceinline__ void finish_copies() {
  asm volatile("cp.async.wait_all;" : : : "memory");
  __syncthreads();
}

// Loads four 8 x 8 matrices. Lanes 8i to 8i + 7 give the rows of matrix i.
__device__ __forceinline__ void load_matrices(unsigned (&m)[4], const half* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ __forceinline__ void load_matrices_transposed(unsigned (&m)[4], const half* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// c (16 x 8) += a (16 x 16) x b (16 x 8). A lane's c[2h + e] is at row lane / 4 + 8h and column
// 2 (lane % 4) + e.
__device__ __forceinline__ void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0,
                                    unsigned b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ __forceinline__ unsigned pack(float low, float high) {
  const half2 pair = __floats2half2_rn(low, high);
  return *reinterpret_cast<const unsigned*>(&pair);
}

extern "C" __global__ void __launch_bounds__(kThreads)
    flash_attention(const half* __restrict__ Q, const half* __restrict__ K,
                    const half* __restrict__ V, half* __restrict__ O, int length, float scale) {
  __shared__ __align__(16) Tile keys;
  __shared__ __align__(16) Tile values;
  const int lane = threadIdx.x % 32, warp_row = threadIdx.x / 32 * 16;
  const int lane_row = warp_row + lane / 4, lane_col = lane % 4 * 2;
  const float scale_log2 = scale * kLog2E;

  // The last queries see the most keys, so they start first.
  const int first_query = (gridDim.y - 1 - blockIdx.y) * kTile;
  const size_t head = size_t(blockIdx.x) * length * kDim;
  Q += head + first_query * kDim;
  O += head + first_query * kDim;
  K += head;
  V += head;

  // The queries pass through the values' tile on their way to registers.
  start_copy(values, Q);
  start_copy(keys, K);
  finish_copies();
  unsigned query[kDim / 16][4];
#pragma unroll
  for (int d = 0; d < kDim / 16; d++) {
    load_matrices(query[d], &values[warp_row + lane % 16][d * 16 + lane / 16 * 8]);
  }

  float out[kDim / 8][4] = {};
  float row_max[2] = {kMasked, kMasked};
  float row_sum[2] = {};  // over this lane's columns only
  for (int first_key = 0; first_key <= first_query; first_key += kTile) {
    finish_copies();
    start_copy(values, V + first_key * kDim);

    float score[kTile / 8][4] = {};
#pragma unroll
    for (int d = 0; d < kDim / 16; d++) {
#pragma unroll
      for (int n = 0; n < kTile / 16; n++) {
        unsigned key[4];
        load_matrices(key, &keys[n * 16 + lane / 16 * 8 + lane % 8][d * 16 + lane / 8 % 2 * 8]);
        mma(score[2 * n], query[d], key[0], key[1]);
        mma(score[2 * n + 1], query[d], key[2], key[3]);
      }
    }

    finish_copies();
    if (first_key < first_query) {
      start_copy(keys, K + (first_key + kTile) * kDim);
    } else {
#pragma unroll
      for (int n = 0; n < kTile / 8; n++) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
          if (n * 8 + lane_col + i % 2 > lane_row + i / 2 * 8) score[n][i] = kMasked;
        }
      }
    }

    // Turn the scores into weights, and rescale what was summed under the old maximum.
#pragma unroll
    for (int h = 0; h < 2; h++) {
      float top = row_max[h];
#pragma unroll
      for (int n = 0; n < kTile / 8; n++) {
        top = fmaxf(top, fmaxf(score[n][2 * h], score[n][2 * h + 1]));
      }
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 1));
      top = fmaxf(top, __shfl_xor_sync(~0u, top, 2));
      const float decay = exp2f((row_max[h] - top) * scale_log2);
      const float shift = top * scale_log2;
      row_max[h] = top;
      row_sum[h] *= decay;
#pragma unroll
      for (int n = 0; n < kTile / 8; n++) {
        score[n][2 * h] = exp2f(score[n][2 * h] * scale_log2 - shift);
        score[n][2 * h + 1] = exp2f(score[n][2 * h + 1] * scale_log2 - shift);
        row_sum[h] += score[n][2 * h] + score[n][2 * h + 1];
      }
#pragma unroll
      for (int d = 0; d < kDim / 8; d++) {
        out[d][2 * h] *= decay;
        out[d][2 * h + 1] *= decay;
      }
    }

    // Two neighbouring results of one mma are laid out as the left operand of the next.
#pragma unroll
    for (int n = 0; n < kTile / 16; n++) {
      const unsigned weight[4] = {pack(score[2 * n][0], score[2 * n][1]),
                                  pack(score[2 * n][2], score[2 * n][3]),
                                  pack(score[2 * n + 1][0], score[2 * n + 1][1]),
                                  pack(score[2 * n + 1][2], score[2 * n + 1][3])};
#pragma unroll
      for (int d = 0; d < kDim / 16; d++) {
        unsigned value[4];
        load_matrices_transposed(value, &values[n * 16 + lane % 16][d * 16 + lane / 16 * 8]);
        mma(out[2 * d], weight, value[0], value[1]);
        mma(out[2 * d + 1], weight, value[2], value[3]);
      }
    }
  }

  // A warp's results leave through its own rows of the keys' tile, in 16-byte stores.
#pragma unroll
  for (int h = 0; h < 2; h++) {
    row_sum[h] += __shfl_xor_sync(~0u, row_sum[h], 1);
    row_sum[h] += __shfl_xor_sync(~0u, row_sum[h], 2);
    const float inverse = 1.f / row_sum[h];
#pragma unroll
    for (int d = 0; d < kDim / 8; d++) {
      *reinterpret_cast<half2*>(&keys[lane_row + 8 * h][d * 8 + lane_col]) =
          __floats2half2_rn(out[d][2 * h] * inverse, out[d][2 * h + 1] * inverse);
    }
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 16; i += 32 / kVectors) {
    const int row = warp_row + i + lane / kVectors, col = lane % kVectors * 8;
    *reinterpret_cast<uint4*>(O + row * kDim + col) = *reinterpret_cast<uint4*>(&keys[row][col]);
  }
}
