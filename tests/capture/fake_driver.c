/* A libcuda.so.1 that runs the kernels of programs/kernels.cu on the CPU, at once. It is built with
   the toolkit's cuda.h, so it also holds ciq's own declarations to the real ones. `scale` adds 2 if
   it came from a cubin, and 1 otherwise, and its carve-out too. FAKE_FAILS names a function that fails. */
#define _GNU_SOURCE
#include <cuda.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define NEW(type) ((type *)calloc(1, sizeof(type)))
#define OK(...) { return fails(__func__) ? CUDA_ERROR_UNKNOWN : ((void)(__VA_ARGS__), CUDA_SUCCESS); }
#define DIMENSIONS unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared

enum { SCALE, ADD_ROWS, SPIN, KERNELS };
static const char *const NAMES[] = {"scale", "add_rows", "spin"};
static const size_t SIZES[KERNELS][4] = {{8, 4, 4}, {24}, {8}};

struct CUfunc_st { int is_kernel, which, attributes[16]; CUmodule module; };
struct CUmod_st { int offset, *bias; struct CUfunc_st functions[KERNELS], kernels[KERNELS]; };
struct CUevent_st { double time; uint64_t context; };
struct CUstream_st { CUgraph capture; };
struct CUgraphNode_st {
    CUgraphNodeType type;
    CUDA_KERNEL_NODE_PARAMS kernel;
    CUDA_MEMSET_NODE_PARAMS fill;
    _Alignas(8) char bytes[24];
    void *pointers[3];
    int index;
};
struct CUgraph_st { size_t count; struct CUgraphNode_st nodes[8]; };

static struct { char *start; size_t size; int on_host; } allocations[1024];
static atomic_int allocation_count, captures;
static _Atomic uint64_t context = 1;
static _Thread_local double now; /* In milliseconds. */
static _Thread_local CUstreamCaptureMode mode;
static CUmodule unloaded;

static int fails(const char *name) { return getenv("FAKE_FAILS") && !strcmp(getenv("FAKE_FAILS"), name); }

/* A call that would spoil a graph that is being captured. */
static void unsafe(void) { if (captures && mode != CU_STREAM_CAPTURE_MODE_RELAXED) abort(); }

static CUevent live(CUevent event) { if (event->context != context) abort(); return event; }

static CUgraph capture_of(CUstream stream) { return stream > CU_STREAM_PER_THREAD ? stream->capture : NULL; }

CUresult cuInit(unsigned flags) OK(0)
CUresult cuGetErrorName(CUresult error, const char **name) OK(*name = "A_FAKE_ERROR")
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) OK(*out = (CUcontext)8)
CUresult cuDevicePrimaryCtxReset(CUdevice device) OK(context++)
CUresult cuCtxSetCurrent(CUcontext current) OK(0)
CUresult cuCtxGetCurrent(CUcontext *out) OK(*out = (CUcontext)8)
CUresult cuCtxGetId(CUcontext of, unsigned long long *id) OK(*id = context)
CUresult cuDeviceTotalMem(size_t *size, CUdevice device) OK(*size = 16ul << 30)
CUresult cuCtxGetDevice(CUdevice *device) OK(*device = 0)
CUresult cuCtxSynchronize(void) OK(unsafe())
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device)
    OK(*value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0)
CUresult cuStreamCreate(CUstream *stream, unsigned flags) OK(*stream = NEW(struct CUstream_st))
CUresult cuStreamDestroy(CUstream stream) OK(free(stream))
CUresult cuStreamGetId(CUstream stream, unsigned long long *id) OK(*id = (uintptr_t)stream)
CUresult cuStreamQuery(CUstream stream) OK(unsafe())
CUresult cuStreamSynchronize(CUstream stream) OK(unsafe())
CUresult cuEventCreate(CUevent *event, unsigned flags) OK((*event = NEW(struct CUevent_st))->context = context)
CUresult cuEventDestroy(CUevent event) OK(free(live(event)))
CUresult cuEventRecord(CUevent event, CUstream stream) OK(live(event)->time = now)
CUresult cuEventQuery(CUevent event) OK(live(event), unsafe())
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent stop) OK(*ms = stop->time - start->time)

/* Memory. It lies far from where a fresh process has anything, as the driver's mostly does. */

static void *allocate(size_t size, int on_host) {
    int i = allocation_count;
    char *wanted = (char *)0x7e8000000000 + i * (16L << 20);
    allocations[i].start = mmap(wanted, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    allocations[i].size = size;
    allocations[i].on_host = on_host;
    allocation_count++;
    return allocations[i].start;
}

static int allocation_of(CUdeviceptr address) {
    int i = allocation_count;
    while (i-- && address - (CUdeviceptr)allocations[i].start >= allocations[i].size) {}
    return i;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) OK(*out = (CUdeviceptr)allocate(size, 0))
CUresult cuMemAllocHost(void **out, size_t size) OK(*out = allocate(size, 1))
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) OK(memcpy((void *)to, from, size))
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) OK(memcpy(to, (void *)from, size))
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) OK(memcpy(to, (void *)from, size))
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) OK(memcpy((void *)to, (void *)from, size))
CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint, unsigned long long flags)
    OK(*out = (CUdeviceptr)mmap((void *)hint, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
CUresult cuMemCreate(CUmemGenericAllocationHandle *out, size_t size, const CUmemAllocationProp *p, unsigned long long flags) {
    return p->type != CU_MEM_ALLOCATION_TYPE_PINNED || p->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
}
CUresult cuMemMap(CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle, unsigned long long flags) OK(0)
CUresult cuMemSetAccess(CUdeviceptr at, size_t size, const CUmemAccessDesc *access, size_t count)
    OK(mprotect((void *)at, size, access->flags))

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    int i = allocation_of(address);
    if (i < 0) return CUDA_ERROR_NOT_FOUND;
    OK(*start = (CUdeviceptr)allocations[i].start, *size = allocations[i].size)
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **out, CUdeviceptr address) {
    for (int i = allocation_of(address); i >= 0 && count--;) {
        if (which[count] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)out[count] = allocations[i].on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        if (which[count] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) *(void **)out[count] = allocations[i].start;
        if (which[count] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) *(size_t *)out[count] = allocations[i].size;
    }
    OK(0)
}

/* Modules. A library is one too, and an unloaded one's handles are used again. */

static CUmodule load(const char *image) {
    CUmodule module = unloaded ? unloaded : NEW(struct CUmod_st);
    unloaded = NULL;
    module->offset = strncmp(image, "\177ELF", 4) ? 1 : 2;
    module->bias = NEW(int);
    for (int i = 0; i < KERNELS; i++) {
        module->functions[i] = module->kernels[i] = (struct CUfunc_st){0, i, {[8] = 49152}, module};
        module->kernels[i].is_kernel = 1;
    }
    return module;
}

static int named(const char *name) {
    int i = 0;
    while (strcmp(NAMES[i], name)) i++;
    return i;
}

static CUfunction function_of(void *handle) { return &((CUfunction)handle)->module->functions[((CUfunction)handle)->which]; }

CUresult cuModuleLoad(CUmodule *out, const char *path) OK(*out = load(strstr(path, ".cubin") ? "\177ELF" : ""))
CUresult cuModuleLoadData(CUmodule *out, const void *image) OK(*out = load(image))
CUresult cuModuleUnload(CUmodule module) OK(unloaded = module)
CUresult cuLibraryLoadData(CUlibrary *out, const void *image, CUjit_option *a, void **b, unsigned c, CUlibraryOption *d, void **e, unsigned f)
    OK(*out = (CUlibrary)load(image))
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) OK(*out = &module->functions[named(name)])
CUresult cuLibraryGetKernel(CUkernel *out, CUlibrary library, const char *name)
    OK(*out = (CUkernel)&((CUmodule)library)->kernels[named(name)])
CUresult cuKernelGetFunction(CUfunction *out, CUkernel kernel) OK(*out = function_of(kernel))
CUresult cuKernelGetLibrary(CUlibrary *out, CUkernel kernel) OK(*out = (CUlibrary)((CUfunction)kernel)->module)
CUresult cuFuncGetModule(CUmodule *out, CUfunction f) OK(*out = f->module)
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction f) OK(*value = f->attributes[which])
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute which, int value) OK(function_of(f)->attributes[which] = value)

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *size, CUmodule module, const char *name) {
    if (strcmp(name, "bias")) return CUDA_ERROR_NOT_FOUND;
    OK(*address = (CUdeviceptr)module->bias, size && (*size = 4))
}

CUresult cuFuncGetName(const char **name, CUfunction f) {
    if (f->is_kernel) return CUDA_ERROR_INVALID_HANDLE;
    OK(*name = NAMES[f->which])
}

CUresult cuFuncGetParamInfo(CUfunction f, size_t index, size_t *offset, size_t *size) {
    if (!(*size = SIZES[f->which][index])) return CUDA_ERROR_INVALID_VALUE;
    for (*offset = 0; index--;) *offset += SIZES[f->which][index];
    OK(0)
}

/* Launches and graphs. */

static void set_kernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel) {
    const size_t *sizes = SIZES[kernel->func->which];
    for (size_t i = 0, at = 0; sizes[i]; at += sizes[i++]) {
        const void *from = kernel->kernelParams ? kernel->kernelParams[i] : (char *)kernel->extra[1] + at;
        node->pointers[i] = memmove(node->bytes + at, from, sizes[i]);
    }
    node->kernel = *kernel;
    node->kernel.kernelParams = node->pointers;
    node->kernel.extra = NULL;
}

static CUgraphNode add_node(CUgraph graph, struct CUgraphNode_st *node) {
    CUgraphNode added = &graph->nodes[graph->count];
    *added = *node;
    added->index = graph->count++;
    if (node->type == CU_GRAPH_NODE_TYPE_KERNEL) set_kernel(added, &node->kernel);
    return added;
}

static CUresult run(CUgraphNode node, CUstream stream) {
    if (capture_of(stream)) return !add_node(stream->capture, node);
    if (node->type == CU_GRAPH_NODE_TYPE_MEMSET) {
        for (size_t i = 0; i < node->fill.width; i++) ((int *)node->fill.dst)[i] = node->fill.value;
        return CUDA_SUCCESS;
    }
    CUfunction f = function_of(node->kernel.func);
    if (node->kernel.blockDimX > 1024 || node->kernel.sharedMemBytes > (unsigned)f->attributes[8] ||
        (f->module->offset == 2 && fails("the replacement")))
        return CUDA_ERROR_INVALID_VALUE;
    struct { int *x, factor, n; } *scale = (void *)node->bytes;
    struct { int count, **rows, *sums; } *in = (void *)node->bytes;
    for (int i = 0; f->which == SCALE && i < scale->n; i++) scale->x[i] = scale->x[i] * scale->factor + f->module->offset + f->attributes[9];
    for (int i = 0; f->which == ADD_ROWS && i < 64 * in->count; i++) in->sums[i % 64] += in->rows[i / 64][i % 64] + *f->module->bias;
    now += f->which == SPIN ? *(long long *)node->bytes * 1e-6 : f->module->offset == 2 && !fails("to gain") ? 0.001 : 0.002;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, DIMENSIONS, CUstream stream, void **parameters, void **extra) {
    struct CUgraphNode_st node = {CU_GRAPH_NODE_TYPE_KERNEL};
    set_kernel(&node, &(CUDA_KERNEL_NODE_PARAMS){f, gx, gy, gz, bx, by, bz, shared, parameters, extra});
    return run(&node, stream);
}

CUresult cuLaunchKernel_ptsz(CUfunction f, DIMENSIONS, CUstream stream, void **parameters, void **extra) {
    return cuLaunchKernel(f, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction f, DIMENSIONS, CUstream stream, void **parameters) {
    return cuLaunchKernel(f, gx, gy, gz, bx, by, bz, shared, stream, parameters, NULL);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **parameters, void **extra) {
    return cuLaunchKernel(f, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                          c->sharedMemBytes, c->hStream, parameters, extra);
}

CUresult cuMemsetD32Async(CUdeviceptr at, unsigned value, size_t count, CUstream stream) {
    return run(&(struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_MEMSET, .fill = {at, 0, value, 4, count, 1}}, stream);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *other) {
    CUstreamCaptureMode old = mode;
    OK(mode = *other, *other = old)
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode how) OK(captures++, cuGraphCreate(&stream->capture, 0))
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) OK(captures--, *graph = stream->capture, stream->capture = NULL)
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) OK(*status = !!capture_of(stream))
CUresult cuGraphCreate(CUgraph *graph, unsigned flags) OK(*graph = NEW(struct CUgraph_st))
CUresult cuGraphAddKernelNode(CUgraphNode *out, CUgraph graph, const CUgraphNode *after, size_t count, const CUDA_KERNEL_NODE_PARAMS *kernel)
    OK(*out = add_node(graph, &(struct CUgraphNode_st){CU_GRAPH_NODE_TYPE_KERNEL, *kernel}))
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) OK(*type = node->type)
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *kernel) OK(*kernel = node->kernel)
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel) OK(set_kernel(node, kernel))
CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS *fill) OK(*fill = node->fill)
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel)
    OK(set_kernel(&((CUgraph)exec)->nodes[node->index], kernel))
#undef cuGraphNodeGetDependencies
CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *before, size_t *count)
    OK(*count = node->index > 0, before && (*before = node - 1))

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    if (!nodes) *count = graph->count;
    for (size_t i = 0; nodes && i < *count; i++) nodes[i] = &graph->nodes[*count - 1 - i]; /* In no useful order. */
    OK(0)
}

CUresult cuGraphInstantiate(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
    cuGraphCreate((CUgraph *)exec, 0);
    for (size_t i = 0; i < graph->count; i++) add_node((CUgraph)*exec, &graph->nodes[i]);
    OK(0)
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
    for (size_t i = 0; i < ((CUgraph)exec)->count; i++) run(&((CUgraph)exec)->nodes[i], stream);
    OK(0)
}

CUresult cuGetProcAddress(const char *name, void **out, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
    int per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    *out = strcmp(name, "cuLaunchKernel") ? NULL : per_thread ? cuLaunchKernel_ptsz : cuLaunchKernel;
    return *out ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
