import numpy as np

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 needs it, and NumPy 2.5 has none.

from numba import cuda  # noqa: E402


@cuda.jit
def shift(x, y, by):
    at = cuda.grid(1)
    if at < x.size:
        y[at] = x[(at + by) % x.size]


x = cuda.to_device(np.arange(1 << 16, dtype=np.float32))
y = cuda.device_array_like(x)
for _ in range(3):
    shift[256, 256](x, y, 7)
print(y.copy_to_host()[0])
