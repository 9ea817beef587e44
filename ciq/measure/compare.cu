// Compares two arrays on the GPU; see Comparison in device.py.
// GOT and WANT are their types, and VALUE is the function that turns a GOT into a WANT.

typedef unsigned long long u64;

template <typename T> __device__ T same(T value) { return value; }

__device__ float from_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ float from_bfloat(unsigned short bits) { return __uint_as_float((unsigned)bits << 16); }

__device__ float from_e5m2(unsigned char bits) { return from_half(bits << 8); }

// Moved into a half, its exponent lacks 8. It has no infinity, and one NaN of each sign.
__device__ float from_e4m3(unsigned char bits) {
  if ((bits & 0x7F) == 0x7F) return from_half(0x7FFF);
  return from_half((bits & 0x80) << 8 | (bits & 0x7F) << 7) * 256;
}

// result: the number of failures, the complement of the first one's index, and the bits of the
// largest finite error over its tolerance. All start at zero.
extern "C" __global__ void compare(const char* got, const WANT* want, u64 count, u64 stride,
                                   double rtol, double atol, bool nan_passes, u64* result) {
  u64 failures = 0, first = 0;
  double worst = 0;
  for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count;
       i += gridDim.x * (u64)blockDim.x) {
    WANT a = VALUE(*(const GOT*)(got + i * stride)), b = want[i];
    if (a == b || (nan_passes && a != a && b != b)) continue;
    double error = fabs((double)a - (double)b), allowed = atol + rtol * fabs((double)b);
    bool comparable = allowed > 0 && isfinite(error);
    if (comparable && error > worst * allowed) worst = error / allowed;
    if (!(comparable && error <= allowed) && !failures++) first = ~i;
  }
  if (failures) {
    atomicAdd(result, failures);
    atomicMax(result + 1, first);
  }
  u64 bits = __double_as_longlong(worst);
  if (bits > *(volatile u64*)(result + 2)) atomicMax(result + 2, bits);
}
