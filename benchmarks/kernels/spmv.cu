// y = A x for a sparse A in CSR form: row r holds entries offsets[r] to offsets[r + 1] - 1 of
// `columns` and `values`. Indices are int, the rest float. Eight lanes share a row.
// Launch: rows = 524288, of 1 to 1024 entries and 40 on average, grid rows / 32, block 256.

constexpr int kThreads = 256;
constexpr int kLanes = 8;

extern "C" __global__ void __launch_bounds__(kThreads)
    spmv(const int* __restrict__ offsets, const int* __restrict__ columns,
         const float* __restrict__ values, const float* __restrict__ x, float* __restrict__ y,
         int rows) {
  const int row = blockIdx.x * (kThreads / kLanes) + threadIdx.x / kLanes;
  const int lane = threadIdx.x % kLanes;

  float sum = 0.f;
  if (row < rows) {
    const int end = offsets[row + 1];
    for (int i = offsets[row] + lane; i < end; i += kLanes) sum += values[i] * x[columns[i]];
  }
  for (int offset = kLanes / 2; offset > 0; offset /= 2) sum += __shfl_xor_sync(~0u, sum, offset);
  if (row < rows && lane == 0) y[row] = sum;
}
