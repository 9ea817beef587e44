// y = softmax(x) along each row. x, y: rows x cols float; cols is a multiple of 4, at most 4096.
// A block holds its row in registers, so that x is read once.
// Launch: 8192 rows, cols = 4096, grid rows, block 256.

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kVectors = 4;  // float4 that a thread holds
constexpr float kLowest = -3.402823466e38f;

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

// Gives every thread the result. Each call needs a scratch array of its own.
template <typename Op>
__device__ __forceinline__ float block_reduce(float value, float (&scratch)[kWarps], Op op) {
  for (int offset = 16; offset > 0; offset /= 2) {
    value = op(value, __shfl_xor_sync(~0u, value, offset));
  }
  if (threadIdx.x % 32 == 0) scratch[threadIdx.x / 32] = value;
  __syncthreads();
  value = scratch[0];
  for (int warp = 1; warp < kWarps; warp++) value = op(value, scratch[warp]);
  return value;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    softmax(const float4* __restrict__ x, float4* __restrict__ y, int cols) {
  __shared__ float warp_max[kWarps], warp_sum[kWarps];
  const int vectors = cols / 4;
  x += size_t(blockIdx.x) * vectors;
  y += size_t(blockIdx.x) * vectors;

  float4 v[kVectors];
  float top = kLowest;
#pragma unroll
  for (int i = 0; i < kVectors; i++) {
    const int j = i * kThreads + threadIdx.x;
    v[i] = j < vectors ? x[j] : make_float4(kLowest, kLowest, kLowest, kLowest);
    top = fmaxf(top, fmaxf(fmaxf(v[i].x, v[i].y), fmaxf(v[i].z, v[i].w)));
  }
  top = block_reduce(top, warp_max, Max());

  float sum = 0.f;
#pragma unroll
  for (int i = 0; i < kVectors; i++) {
    v[i] = make_float4(__expf(v[i].x - top), __expf(v[i].y - top), __expf(v[i].z - top),
                       __expf(v[i].w - top));
    sum += (v[i].x + v[i].y) + (v[i].z + v[i].w);
  }
  const float scale = 1.f / block_reduce(sum, warp_sum, Sum());

#pragma unroll
  for (int i = 0; i < kVectors; i++) {
    const int j = i * kThreads + threadIdx.x;
    if (j < vectors) {
      y[j] = make_float4(v[i].x * scale, v[i].y * scale, v[i].z * scale, v[i].w * scale);
    }
  }
}
