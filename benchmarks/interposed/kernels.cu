// The kernels of program.c.

extern "C" __global__ void scale(int *x, int factor, int n) {
    if (threadIdx.x < n) x[threadIdx.x] *= factor;
}

extern "C" __global__ void spin(long long nanoseconds) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}
