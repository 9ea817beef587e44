// A 25-point star stencil of radius 4, such as the eighth-order Laplacian of a wave solver:
// out = weights[0] u + the sum over r of weights[r] (the six neighbours at distance r).
// u, out: nz x ny x nx float, x fastest; u is zero outside. nx is a multiple of 64, ny of 16.
// A block marches a 64 x 16 tile through `depth` planes. A thread owns four points along x and
// keeps their neighbours along z in registers; those along x and y come from shared memory.
// Launch: nx = ny = 384, nz = 256, depth = 32, grid (nx / 64, ny / 16, nz / depth), block (16, 16).

constexpr int kRadius = 4;
constexpr int kWidth = 16;  // in float4, one of which spans the halo along x
constexpr int kHeight = 16;

__device__ __forceinline__ float4 load_or_zero(const float4* p, bool inside) {
  return inside ? *p : make_float4(0.f, 0.f, 0.f, 0.f);
}

extern "C" __global__ void __launch_bounds__(kWidth * kHeight)
    stencil(const float4* __restrict__ u, const float* __restrict__ weights,
            float4* __restrict__ out, int nx, int ny, int nz, int depth) {
  // Planes alternate between two tiles, so that one barrier a plane is enough.
  __shared__ float4 tiles[2][kHeight + 2 * kRadius][kWidth + 2];
  const int tx = threadIdx.x, ty = threadIdx.y;
  const int x = blockIdx.x * kWidth + tx, y = blockIdx.y * kHeight + ty;
  const int first = blockIdx.z * depth, last = min(first + depth, nz);
  const int pitch = nx / 4;
  const long long plane = static_cast<long long>(pitch) * ny;
  u += first * plane + y * pitch + x;
  out += first * plane + y * pitch + x;

  // Threads near an edge of the tile also fetch the halo beyond it, this far from their own points.
  const int halo_x = tx == 0 ? -1 : tx == kWidth - 1 ? 1 : 0;
  const int halo_y = ty < kRadius ? -kRadius : ty >= kHeight - kRadius ? kRadius : 0;
  const bool fetch_x = halo_x != 0 && x + halo_x >= 0 && x + halo_x < pitch;
  const bool fetch_y = halo_y != 0 && y + halo_y >= 0 && y + halo_y < ny;

  float w[kRadius + 1];
#pragma unroll
  for (int r = 0; r <= kRadius; r++) w[r] = weights[r];

  // In the loop, column[kRadius + r] is plane z + r.
  float4 column[2 * kRadius + 1];
#pragma unroll
  for (int r = -kRadius; r < kRadius; r++) {
    column[kRadius + r + 1] = load_or_zero(u + r * plane, first + r >= 0 && first + r < nz);
  }

  for (int z = first; z < last; z++, u += plane, out += plane) {
#pragma unroll
    for (int i = 0; i < 2 * kRadius; i++) column[i] = column[i + 1];
    column[2 * kRadius] = load_or_zero(u + kRadius * plane, z + kRadius < nz);
    const float4 beyond_x = load_or_zero(u + halo_x, fetch_x);
    const float4 beyond_y = load_or_zero(u + halo_y * pitch, fetch_y);

    auto& tile = tiles[z & 1];
    const int row = ty + kRadius, col = tx + 1;
    const float4 centre = column[kRadius];
    tile[row][col] = centre;
    if (halo_x != 0) tile[row][col + halo_x] = beyond_x;
    if (halo_y != 0) tile[row + halo_y][col] = beyond_y;
    __syncthreads();

    const float4 left = tile[row][col - 1], right = tile[row][col + 1];
    const float line[12] = {left.x,   left.y,   left.z,  left.w,  centre.x, centre.y,
                            centre.z, centre.w, right.x, right.y, right.z,  right.w};
    float4 sum = make_float4(w[0] * centre.x, w[0] * centre.y, w[0] * centre.z, w[0] * centre.w);
#pragma unroll
    for (int r = 1; r <= kRadius; r++) {
      const float4 north = tile[row - r][col], south = tile[row + r][col];
      const float4 back = column[kRadius - r], front = column[kRadius + r];
      sum.x += w[r] * (line[4 - r] + line[4 + r] + north.x + south.x + back.x + front.x);
      sum.y += w[r] * (line[5 - r] + line[5 + r] + north.y + south.y + back.y + front.y);
      sum.z += w[r] * (line[6 - r] + line[6 + r] + north.z + south.z + back.z + front.z);
      sum.w += w[r] * (line[7 - r] + line[7 + r] + north.w + south.w + back.w + front.w);
    }
    *out = sum;
  }
}
