/* A program on the driver API, for the fake driver and the real one. Its arguments are steps, such
   as `load=FILE launch=3 print`. It works on 64 integers that start as zeros. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)
#define STEP(name) else if (!strcmp(step, name))

/* Two modules in a row, as nvcc and the linker lay them out. */
#define EMBED(name, file) ".balign 8\n" #name ": .incbin \"" file "\"\n"
__asm__(".section .nv_fatbin, \"a\"\n" EMBED(first, "kernels.fatbin")
            EMBED(second, "no_ptx.fatbin") ".previous");
extern const char first[], second[];
static struct {
    int magic, version;
    const char *data, *more;
} wrappers[3] = {{0x466243b1, 1, first}, {0x466243b1, 1, second}};

static __typeof__(&cuLaunchKernel) launch = cuLaunchKernel;
static CUcontext context;
static CUmodule module;
static CUlibrary library;
static CUstream stream;
static CUgraph graph;
static CUgraphExec exec;
static CUdeviceptr x;
static int n = 64, grid = 1, shared;

static void check(int result, const char *call) {
    if (result) printf("%s: error %d\n", call, result), exit(1);
}

static CUfunction function(const char *name) {
    CUfunction found;
    if (library) CHECK(cuLibraryGetKernel((CUkernel *)&found, library, name));
    else CHECK(cuModuleGetFunction(&found, module, name));
    return found;
}

static CUdeviceptr filled(size_t count, int value) {
    CUdeviceptr address;
    CHECK(cuMemAlloc(&address, 4 * count));
    CHECK(cuMemsetD32Async(address, value, count, stream));
    return address;
}

static void scale(CUdeviceptr data, int factor, CUstream on) {
    CHECK(launch(function("scale"), grid, 1, 1, 64, 1, 1, shared, on,
                 (void *[]){&data, &factor, &n}, 0));
}

static void *in_a_thread(void *data) {
    CUstream own;
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&own, 0));
    for (int i = 0; i < 200; i++) scale((CUdeviceptr)data, 1, own);
    CHECK(cuStreamSynchronize(own));
    return NULL;
}

static void in_threads(void) {
    pthread_t threads[4];
    CUdeviceptr data[4] = {x, filled(64, 0), filled(64, 0), filled(64, 0)};
    CHECK(cuCtxSynchronize());
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, in_a_thread, (void *)data[i]);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void add_rows(int value) {
    CUdeviceptr rows[] = {filled(64, 10), filled(64, 10), filled(64, 20)}, bias;
    struct {
        int count;
        CUdeviceptr rows, sums;
    } in = {3, filled(6, 0), x};
    filled(64, 30); /* Nothing points to it. */
    CHECK(cuCtxSynchronize());
    CHECK(cuMemcpyHtoD(in.rows, rows, sizeof rows));
    CHECK(cuModuleGetGlobal(&bias, NULL, module, "bias"));
    CHECK(cuMemcpyHtoD(bias, &value, 4));
    CHECK(launch(function("add_rows"), 1, 1, 1, 64, 1, 1, 0, stream, (void *[]){&in}, 0));
}

static void find_launch(const char *way) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(&cuGetProcAddress_v2) get = dlsym(driver, "cuGetProcAddress_v2");
    if (!strcmp(way, "dlsym")) launch = dlsym(driver, "cuLaunchKernel");
    else if (!strcmp(way, "default")) launch = dlsym(RTLD_DEFAULT, "cuLaunchKernel_ptsz");
    else
        CHECK(get("cuLaunchKernel", (void **)&launch, 12000, !strcmp(way, "per_thread") * 2, NULL));
}

static void load_from_heap(const char *path) {
    FILE *file = fopen(path, "rb");
    fseek(file, 0, SEEK_END);
    size_t size = ftell(file);
    char *image = calloc(size + 1, 1);
    rewind(file);
    CHECK(fread(image, 1, size, file) != size);
    CHECK(cuModuleLoadData(&module, image));
    free(image);
    fclose(file);
}

static void run_step(const char *step, const char *text) {
    int value = atoi(text);
    void *parameters[] = {&x, &value, &n};
    if (!strcmp(step, "start")) {
        CHECK(cuInit(0));
        CHECK(cuDevicePrimaryCtxRetain(&context, 0));
        CHECK(cuCtxSetCurrent(context));
        CHECK(cuStreamCreate(&stream, 0));
        x = filled(128, 0);
    }
    STEP("load") CHECK(cuModuleLoad(&module, text));
    STEP("heap") load_from_heap(text);
    STEP("embedded") CHECK(cuLibraryLoadData(&library, &wrappers[value], 0, 0, 0, 0, 0, 0));
    STEP("unload") CHECK(cuCtxSynchronize() || cuModuleUnload(module));
    STEP("reset") CHECK(cuCtxSynchronize() || cuDevicePrimaryCtxReset(0));
    STEP("stream") CHECK(cuCtxSynchronize() || cuStreamCreate(&stream, 0));
    STEP("find") find_launch(text);
    STEP("grid") grid = value;
    STEP("shift") x += value;
    STEP("allocate") x = filled(value, value);
    STEP("pinned") CHECK(cuMemAllocHost((void **)&x, 256));
    STEP("shared") CHECK(cuFuncSetAttribute(function("scale"), 8, shared = value));
    STEP("carveout") CHECK(cuFuncSetAttribute(function("scale"), 9, value));
    STEP("launch") scale(x, value, stream);
    STEP("repeat")
        for (int i = 0; i < value; i++) scale(x, 1, stream);
    STEP("threads") in_threads();
    STEP("rows") add_rows(value);
    STEP("spin") {
        long long nanoseconds = 1000LL * value;
        CHECK(
            launch(function("spin"), grid, 1, 1, 1, 1, 1, 0, stream, (void *[]){&nanoseconds}, 0));
    }
    STEP("refused")
        printf("%d\n", !launch(function("scale"), 1, 1, 1, 4096, 1, 1, 0, 0, parameters, 0));
    STEP("cooperative")
        CHECK(
            cuLaunchCooperativeKernel(function("scale"), 1, 1, 1, 64, 1, 1, 0, stream, parameters));
    STEP("cluster") {
        CUlaunchAttribute size = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                  .value.clusterDim = {2, 1, 1}};
        CUlaunchConfig config = {2, 1, 1, 64, 1, 1, 0, stream, &size, 1};
        CHECK(cuLaunchKernelEx(&config, function("scale"), parameters, NULL));
    }
    STEP("extra") {
        struct {
            CUdeviceptr x;
            int factor, n;
        } packed = {x, value, n};
        size_t size = sizeof packed;
        void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE,
                         &size, 0};
        CHECK(launch(function("scale"), 1, 1, 1, 64, 1, 1, 0, stream, NULL, extra));
    }
    STEP("begin") CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    STEP("fill") CHECK(cuMemsetD32Async(x, value, 64, stream));
    STEP("end") CHECK(cuStreamEndCapture(stream, &graph));
    STEP("node") {
        CUgraphNode node;
        CUDA_KERNEL_NODE_PARAMS kernel = {function("scale"), 1, 1, 1, 64, 1, 1, 0, parameters};
        CHECK(cuGraphCreate(&graph, 0) || cuGraphAddKernelNode(&node, graph, NULL, 0, &kernel));
    }
    STEP("instantiate") CHECK(cuGraphInstantiate(&exec, graph, 0));
    STEP("graph")
        for (int i = 0; i < value; i++) CHECK(cuGraphLaunch(exec, stream));
    STEP("change") { /* The first node's own function, with another factor. */
        CUgraphNode node;
        CUDA_KERNEL_NODE_PARAMS kernel;
        CHECK(cuGraphGetNodes(graph, &node, &(size_t){1}) ||
              cuGraphKernelNodeGetParams(node, &kernel));
        kernel.kernelParams = parameters;
        CHECK(cuGraphExecKernelNodeSetParams(exec, node, &kernel));
    }
    STEP("print") {
        CHECK(cuCtxSynchronize() || cuMemcpyDtoH(&value, x, 4));
        printf("%d\n", value);
    }
    STEP("fork") { /* The child takes the next steps, and the parent then takes them too. */
        if (fork()) wait(NULL);
    }
    STEP("spawn") {
        if (!fork()) exit(0);
        wait(NULL);
    }
    STEP("next") printf("%d\n", dlsym(RTLD_NEXT, "cuLaunchKernel") == cuLaunchKernel);
    STEP("kill") kill(value ? getppid() : getpid(), SIGKILL);
    STEP("alarm") { /* It exits from a signal's handler, after this many microseconds. */
        signal(SIGALRM, exit);
        ualarm(value, 0);
    }
    STEP("exit") exit(value);
    else CHECK(1);
}

int main(int count, char **steps) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < count; i++) {
        char *text = steps[i];
        const char *step = strsep(&text, "=");
        run_step(step, text ? text : "");
    }
}
