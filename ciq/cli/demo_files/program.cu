// The program of `ciq demo`, which knows nothing of ciq. It blurs and normalises an image many
// times, checks the last row that it normalised, and prints how long the GPU took.
#include <cmath>
#include <cstdio>
#include <vector>

#include "rmsnorm.cu"

struct Image {
  float* pixels;
  int width, height;
};

__constant__ float weights[33];

__global__ void blur(Image from, Image to, int radius) {
  int at = blockIdx.x * blockDim.x + threadIdx.x, x = at % from.width, y = at / from.width;
  if (y >= from.height) return;
  float sum = 0;
  for (int d = -radius; d <= radius; d++)
    sum += weights[d + radius] * from.pixels[y * from.width + (x + d + from.width) % from.width];
  to.pixels[at] = sum;
}

int main() {
  const int size = 4096, radius = 4, steps = 1000;
  std::vector<float> pixels(size * size), ones(size, 1), taps(2 * radius + 1, 1.f / (2 * radius + 1));
  for (unsigned i = 0; i < pixels.size(); i++) pixels[i] = i * 2654435761u % 1000 * 1e-3f;
  Image image{nullptr, size, size}, blurred = image;
  float* gains;
  cudaMalloc(&image.pixels, 4 * pixels.size());
  cudaMalloc(&blurred.pixels, 4 * pixels.size());
  cudaMalloc(&gains, 4 * size);
  cudaMemcpy(image.pixels, pixels.data(), 4 * pixels.size(), cudaMemcpyDefault);
  cudaMemcpy(gains, ones.data(), 4 * size, cudaMemcpyDefault);
  cudaMemcpyToSymbol(weights, taps.data(), 4 * taps.size());

  cudaEvent_t start, end;
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  cudaEventRecord(start);
  for (int step = 0; step < steps; step++) {
    blur<<<size * size / 256, 256>>>(image, blurred, radius);
    rmsnorm<<<size, 256>>>(blurred.pixels, gains, image.pixels, size);
  }
  cudaEventRecord(end);
  cudaMemcpy(pixels.data(), image.pixels + (size - 1) * size, 4 * size, cudaMemcpyDefault);
  if (cudaError_t error = cudaGetLastError()) return fprintf(stderr, "%s\n", cudaGetErrorString(error)), 1;

  double squares = 0;
  for (int x = 0; x < size; x++) squares += pixels[x] * pixels[x];
  bool right = std::fabs(squares / size - 1) < 1e-4;
  float milliseconds;
  cudaEventElapsedTime(&milliseconds, start, end);
  printf("%s; a pixel is %.3f\n%d steps in %.3f ms\n", right ? "right" : "WRONG", pixels[7], steps, milliseconds);
  return !right;
}
