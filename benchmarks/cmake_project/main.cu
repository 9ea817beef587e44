// Times RMSNorm as ciq does, checks its output, and prints one line of JSON.
//
// Events bracket graphs of about 1 ms of launches, queued back to back. Launches rotate through
// copies of the arrays, so L2 is cold. The reading is the median time of a launch.
//
// Arguments: seconds of launches to discard, seconds of launches to time, and a seed for where the
// arrays lie.
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

extern "C" __global__ void rmsnorm(const float* x, const float* g, float* y, int n);

#define CUDA(call) require(call, #call)

namespace {

// As in ../workloads/rmsnorm.py.
constexpr int kRows = 8192, kColumns = 8192, kBlock = 256;
constexpr size_t kValues = size_t{kRows} * kColumns;
constexpr double kTolerance = 2e-6;

constexpr int kCopies = 2;  // One is 512 MB, which is many times any L2.
constexpr double kGraphSeconds = 1e-3;

struct Arrays {
  float *x, *gain, *y;
};

void require(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(status));
  std::exit(2);
}

// In [-0.5, 0.5).
std::vector<float> uniform(size_t count, uint64_t state) {
  std::vector<float> values(count);
  for (float& value : values) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    value = static_cast<int32_t>(state >> 40) / 16777216.0f - 0.5f;
  }
  return values;
}

// After up to 30 MB that stand for a program's other allocations.
float* allocate(size_t count, std::mt19937& placement) {
  void* address;
  CUDA(cudaMalloc(&address, placement() % 16 * (2 << 20)));
  CUDA(cudaMalloc(&address, count * sizeof(float)));
  return static_cast<float*>(address);
}

Arrays upload(const std::vector<float>& x, const std::vector<float>& gain, std::mt19937& placement) {
  const Arrays arrays{allocate(kValues, placement), allocate(kColumns, placement),
                      allocate(kValues, placement)};
  CUDA(cudaMemcpy(arrays.x, x.data(), kValues * sizeof(float), cudaMemcpyHostToDevice));
  CUDA(cudaMemcpy(arrays.gain, gain.data(), kColumns * sizeof(float), cudaMemcpyHostToDevice));
  return arrays;
}

void launch(const Arrays& arrays, cudaStream_t stream) {
  rmsnorm<<<kRows, kBlock, 0, stream>>>(arrays.x, arrays.gain, arrays.y, kColumns);
  CUDA(cudaGetLastError());
}

// The seconds of each of `count` calls of `enqueue`, which are all queued before any is awaited.
template <class Enqueue>
std::vector<double> timed(size_t count, cudaStream_t stream, Enqueue enqueue) {
  std::vector<cudaEvent_t> events(2 * count);
  for (cudaEvent_t& event : events) CUDA(cudaEventCreate(&event));
  for (size_t i = 0; i < count; ++i) {
    CUDA(cudaEventRecord(events[2 * i], stream));
    enqueue();
    CUDA(cudaEventRecord(events[2 * i + 1], stream));
  }
  CUDA(cudaStreamSynchronize(stream));
  std::vector<double> seconds;
  for (size_t i = 0; i < count; ++i) {
    float milliseconds;
    CUDA(cudaEventElapsedTime(&milliseconds, events[2 * i], events[2 * i + 1]));
    seconds.push_back(milliseconds / 1e3);
  }
  for (cudaEvent_t event : events) CUDA(cudaEventDestroy(event));
  return seconds;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

cudaGraphExec_t capture(const std::vector<Arrays>& copies, int launches, cudaStream_t stream) {
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < launches; ++i) launch(copies[i % kCopies], stream);
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphInstantiateWithFlags(&ready, graph, 0));
  CUDA(cudaGraphUpload(ready, stream));
  return ready;
}

size_t count_wrong(const std::vector<float>& x, const std::vector<float>& gain,
                   const std::vector<float>& y) {
  size_t wrong = 0;
  for (size_t row = 0; row < kValues; row += kColumns) {
    double sum = 0;
    for (int j = 0; j < kColumns; ++j) sum += double{x[row + j]} * x[row + j];
    const double scale = 1 / std::sqrt(sum / kColumns + 1e-6);
    for (int j = 0; j < kColumns; ++j) {
      const double wanted = x[row + j] * scale * gain[j];
      wrong += !(std::fabs(y[row + j] - wanted) <= kTolerance * std::fabs(wanted));
    }
  }
  return wrong;
}

}  // namespace

int main(int count, char** arguments) {
  const double settling = count > 1 ? std::atof(arguments[1]) : 0;
  const double timing = count > 2 ? std::atof(arguments[2]) : 0.06;
  std::mt19937 placement(count > 3 ? std::atoi(arguments[3]) : 0);
  cudaStream_t stream;
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const std::vector<float> x = uniform(kValues, 1), gain = uniform(kColumns, 2);
  std::vector<Arrays> copies;
  for (int i = 0; i < kCopies; ++i) copies.push_back(upload(x, gain, placement));
  CUDA(cudaDeviceSynchronize());

  // The first of these also loads the kernel.
  const double rough = median(timed(5, stream, [&] { launch(copies[0], stream); }));
  int launches = kCopies;
  while (launches < 256 && launches * rough < kGraphSeconds) launches *= 2;
  const cudaGraphExec_t graph = capture(copies, launches, stream);
  for (const Arrays& arrays : copies) {  // Bytes of 0xFF make NaN, which no check passes.
    CUDA(cudaMemsetAsync(arrays.y, 0xFF, kValues * sizeof(float), stream));
  }

  const auto graphs_in = [&](double seconds) {
    return static_cast<size_t>(std::max(seconds, 0.0) / std::max(launches * rough, kGraphSeconds));
  };
  const size_t discarded = 1 + graphs_in(settling), kept = 3 + graphs_in(timing);
  const auto all = timed(discarded + kept, stream, [&] { CUDA(cudaGraphLaunch(graph, stream)); });
  const double runtime = median(std::vector<double>(all.begin() + discarded, all.end())) / launches;

  size_t wrong = 0;
  std::vector<float> y(kValues);
  for (const Arrays& arrays : copies) {
    CUDA(cudaMemcpy(y.data(), arrays.y, kValues * sizeof(float), cudaMemcpyDeviceToHost));
    wrong += count_wrong(x, gain, y);
  }
  if (wrong) {
    std::fprintf(stderr, "%zu of %zu values are wrong\n", wrong, kCopies * kValues);
    return 1;
  }
  cudaFuncAttributes attributes;
  CUDA(cudaFuncGetAttributes(&attributes, rmsnorm));
  std::printf("{\"runtime\": %.9g, \"registers\": %d, \"graphs\": %zu, \"launches\": %d}\n", runtime,
              attributes.numRegs, kept, launches);
  return 0;
}
