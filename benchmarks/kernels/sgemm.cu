// C = A x B in single precision. A: m x k; B: k x n; C: m x n; all row-major float.
// A block computes a 128 x 128 tile from double-buffered shared memory, a thread 8 x 8 of it.
// m and n are multiples of 128, k of 8.
// Launch: m = 2048, n = k = 4096, grid (n / 128, m / 128), block 256.

constexpr int kThreads = 256;
constexpr int kTile = 128;
constexpr int kDepth = 8;

// A is held transposed, so that a thread's rows are contiguous. Its padding spreads the
// transposing stores over all banks.
struct __align__(16) Stage {
  float a[kDepth][kTile + 4];
  float b[kDepth][kTile];
};

__device__ __forceinline__ float4 load4(const float* p) {
  return *reinterpret_cast<const float4*>(p);
}

__device__ __forceinline__ void store4(float* p, float4 v) { *reinterpret_cast<float4*>(p) = v; }

// Two blocks a multiprocessor, so that one computes while the other waits at its barrier.
extern "C" __global__ void __launch_bounds__(kThreads, 2)
    sgemm(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int n,
          int k) {
  __shared__ Stage stages[2];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  // A thread copies one float4 of A and one of B in each step.
  const int a_row = threadIdx.x / 2, a_col = threadIdx.x % 2 * 4;
  const int b_row = warp, b_col = lane * 4;
  A += size_t(blockIdx.y * kTile + a_row) * k + a_col;
  B += size_t(b_row) * n + blockIdx.x * kTile + b_col;

  // A warp owns 32 x 64 results; a thread, four 4 x 4 squares, 16 rows and 32 columns apart.
  const int row = warp / 2 * 32 + lane / 8 * 4;
  const int col = warp % 2 * 64 + lane % 8 * 4;

  float sum[8][8] = {};
  float4 next_a = load4(A), next_b = load4(B);
  for (int k0 = 0; k0 < k; k0 += kDepth) {
    Stage& stage = stages[k0 / kDepth % 2];
    stage.a[a_col + 0][a_row] = next_a.x;
    stage.a[a_col + 1][a_row] = next_a.y;
    stage.a[a_col + 2][a_row] = next_a.z;
    stage.a[a_col + 3][a_row] = next_a.w;
    store4(&stage.b[b_row][b_col], next_b);
    __syncthreads();

    if (k0 + kDepth < k) {
      A += kDepth;
      B += size_t(kDepth) * n;
      next_a = load4(A);
      next_b = load4(B);
    }

#pragma unroll
    for (int d = 0; d < kDepth; d++) {
      const float4 a0 = load4(&stage.a[d][row]), a1 = load4(&stage.a[d][row + 16]);
      const float4 b0 = load4(&stage.b[d][col]), b1 = load4(&stage.b[d][col + 32]);
      const float a[8] = {a0.x, a0.y, a0.z, a0.w, a1.x, a1.y, a1.z, a1.w};
      const float b[8] = {b0.x, b0.y, b0.z, b0.w, b1.x, b1.y, b1.z, b1.w};
#pragma unroll
      for (int i = 0; i < 8; i++) {
#pragma unroll
        for (int j = 0; j < 8; j++) sum[i][j] += a[i] * b[j];
      }
    }
  }

  C += size_t(blockIdx.y * kTile + row) * n + blockIdx.x * kTile + col;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    float* c = C + size_t(i / 4 * 16 + i % 4) * n;
    store4(c, make_float4(sum[i][0], sum[i][1], sum[i][2], sum[i][3]));
    store4(c + 32, make_float4(sum[i][4], sum[i][5], sum[i][6], sum[i][7]));
  }
}
