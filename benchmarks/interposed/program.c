/* The program that interposing.py measures. Like the CUDA runtime, it finds the driver by dlsym,
   and launches the CUkernels of a library. It prints lines of a name and readings in seconds.

       program PTX launches    a launch's host time, through the preloaded library and past it
       program PTX phases      the time of a launch-bound phase, and of a GPU-bound one */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BATCH = 200, PAIRS = 120, THREADS = 64 }; /* A batch is too short to fill the queue. */
enum { SHORT_LAUNCHES = 20000, LONG_LAUNCHES = 400, LONG_NANOSECONDS = 200000 };

typedef int Launch(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                   void *, void **, void **);

static void *driver;

static void check(int result, const char *call) {
    if (!result) return;
    fprintf(stderr, "%s failed with %d\n", call, result);
    exit(1);
}

#define CALL(name, ...) check(((int (*)())dlsym(driver, #name))(__VA_ARGS__), #name)

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

static void enqueue(Launch *launch, void *kernel, void **parameters, int count) {
    while (count--) check(launch(kernel, 1, 1, 1, THREADS, 1, 1, 0, NULL, parameters, NULL), "a launch");
}

static void time_launches(const char *name, Launch *ways[2], void *kernel, void **parameters) {
    for (int pair = -1; pair < PAIRS; pair++) { /* The first only warms up. */
        double seconds[2];
        for (int i = 0; i < 2; i++) {
            int way = (pair + i) & 1;
            double start = now();
            enqueue(ways[way], kernel, parameters, BATCH);
            seconds[way] = (now() - start) / BATCH;
            CALL(cuCtxSynchronize);
        }
        if (pair >= 0) printf("%s %.6e %.6e\n", name, seconds[0], seconds[1]);
    }
}

static void time_phase(const char *name, Launch *launch, void *kernel, void **parameters, int count) {
    double start = now();
    enqueue(launch, kernel, parameters, count);
    CALL(cuCtxSynchronize);
    printf("%s %.6e\n", name, now() - start);
}

int main(int argc, char **argv) {
    static char ptx[1 << 16];
    FILE *file = argc == 3 ? fopen(argv[1], "r") : NULL;
    check(!file || !fread(ptx, 1, sizeof ptx - 1, file), "reading the PTX");
    check(!(driver = dlopen("libcuda.so.1", RTLD_NOW)), "loading libcuda.so.1");

    void *context, *library, *scale, *spin, *x;
    int factor = 1, n = THREADS;
    long long nanoseconds = 0;
    void *to_scale[] = {&x, &factor, &n}, *to_spin[] = {&nanoseconds};
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    CALL(cuLibraryLoadData, &library, ptx, NULL, NULL, 0, NULL, NULL, 0);
    CALL(cuLibraryGetKernel, &scale, library, "scale");
    CALL(cuLibraryGetKernel, &spin, library, "spin");
    CALL(cuMemAlloc_v2, &x, THREADS * sizeof(int));
    Launch *launch = dlsym(driver, "cuLaunchKernel");

    if (!strcmp(argv[2], "phases")) {
        time_phase("launch-bound", launch, scale, to_scale, SHORT_LAUNCHES);
        nanoseconds = LONG_NANOSECONDS;
        time_phase("GPU-bound", launch, spin, to_spin, LONG_LAUNCHES);
        return 0;
    }
    void *(*libc_dlsym)(void *, const char *) = dlsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym");
    Launch *ways[] = {libc_dlsym(driver, "cuLaunchKernel"), launch};
    check(ways[0] == ways[1], "finding a way past the preloaded library");
    time_launches("swapped", ways, scale, to_scale);
    time_launches("unswapped", ways, spin, to_spin);
    factor = 2;
    time_launches("guard-missing", ways, scale, to_scale);
    return 0;
}
