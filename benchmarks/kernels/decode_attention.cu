// Attention of one new token over a KV cache: out = softmax(scale * q K^T) V for each head.
// q, out: batch x heads x 128 half; K, V: batch x heads x capacity x 128 half, of which sequence b
// uses the first lengths[b] >= 1 positions.
// A block takes one head. Each team of 16 lanes keeps an online softmax over its share of the
// positions, and the teams are merged at the end.
// Launch: batch 16, 32 heads, capacity = 1024, grid (heads, batch), block 256.
#include <cuda_fp16.h>

constexpr int kThreads = 256;
constexpr int kDim = 128;
constexpr int kLanes = kDim / 8;  // lanes in a team, 16 bytes of a row each
constexpr int kTeams = kThreads / kLanes;
constexpr int kKeys = 4;  // positions that a team takes between two rescalings
constexpr float kLog2E = 1.44269504f;
constexpr float kMasked = -1e30f;

__device__ __forceinline__ void widen(float (&to)[8], uint4 from) {
  const half2* pairs = reinterpret_cast<const half2*>(&from);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    to[2 * i] = __low2float(pairs[i]);
    to[2 * i + 1] = __high2float(pairs[i]);
  }
}

// Four blocks a multiprocessor leave a thread the registers for all the loads of one step.
extern "C" __global__ void __launch_bounds__(kThreads, 4)
    decode_attention(const uint4* __restrict__ q, const uint4* __restrict__ K,
                     const uint4* __restrict__ V, const int* __restrict__ lengths,
                     half* __restrict__ out, int capacity, float scale) {
  __shared__ float team_max[kTeams], team_sum[kTeams];
  __shared__ float4 team_out[kTeams][kDim / 4];
  const int team = threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
  const size_t head = blockIdx.y * gridDim.x + blockIdx.x;
  const int length = lengths[blockIdx.y];
  K += head * capacity * kLanes + lane;
  V += head * capacity * kLanes + lane;

  float query[8];
  widen(query, q[head * kLanes + lane]);
#pragma unroll
  for (int d = 0; d < 8; d++) query[d] *= scale * kLog2E;

  // A team that meets only masked positions keeps top = kMasked, and has no weight in the merge.
  float top = kMasked, sum = 0.f, acc[8] = {};
  for (int first = 0; first < length; first += kKeys * kTeams) {
    uint4 keys[kKeys], values[kKeys];
#pragma unroll
    for (int i = 0; i < kKeys; i++) {
      const int position = min(first + i * kTeams + team, length - 1);
      keys[i] = K[position * kLanes];
      values[i] = V[position * kLanes];
    }

    float score[kKeys], new_top = top;
#pragma unroll
    for (int i = 0; i < kKeys; i++) {
      float key[8], dot = 0.f;
      widen(key, keys[i]);
#pragma unroll
      for (int d = 0; d < 8; d++) dot += query[d] * key[d];
      for (int offset = kLanes / 2; offset > 0; offset /= 2) {
        dot += __shfl_xor_sync(~0u, dot, offset);
      }
      score[i] = first + i * kTeams + team < length ? dot : kMasked;
      new_top = fmaxf(new_top, score[i]);
    }

    const float decay = exp2f(top - new_top);
    top = new_top;
    sum *= decay;
#pragma unroll
    for (int d = 0; d < 8; d++) acc[d] *= decay;
#pragma unroll
    for (int i = 0; i < kKeys; i++) {
      const float weight = exp2f(score[i] - top);
      float value[8];
      widen(value, values[i]);
      sum += weight;
#pragma unroll
      for (int d = 0; d < 8; d++) acc[d] += weight * value[d];
    }
  }

  if (lane == 0) {
    team_max[team] = top;
    team_sum[team] = sum;
  }
  team_out[team][2 * lane] = make_float4(acc[0], acc[1], acc[2], acc[3]);
  team_out[team][2 * lane + 1] = make_float4(acc[4], acc[5], acc[6], acc[7]);
  __syncthreads();

  if (threadIdx.x < kDim) {
    for (int t = 0; t < kTeams; t++) top = fmaxf(top, team_max[t]);
    float numerator = 0.f, denominator = 0.f;
    for (int t = 0; t < kTeams; t++) {
      const float weight = exp2f(team_max[t] - top);
      numerator += weight * reinterpret_cast<const float*>(team_out[t])[threadIdx.x];
      denominator += weight * team_sum[t];
    }
    out[head * kDim + threadIdx.x] = __float2half_rn(numerator / denominator);
  }
}
