/* The part of the CUDA driver's interface that ciq uses, so that no toolkit is needed to build. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef uint64_t CUdeviceptr;
typedef void *CUcontext, *CUevent, *CUfunction, *CUgraph, *CUgraphExec, *CUgraphNode, *CUkernel,
    *CUlibrary, *CUmodule, *CUstream;

enum { CU_SUCCESS = 0, CU_NOT_FOUND = 500, CU_NOT_READY = 600 };
enum { NODE_KERNEL = 0, NODE_MEMCPY = 1, NODE_MEMSET = 2, NODE_GRAPH = 4, NODE_EMPTY = 5 };
enum { LAUNCH_COOPERATIVE = 2, LAUNCH_CLUSTER = 4, LAUNCH_DEVICE_UPDATABLE = 13 };
enum { MEMORY_HOST = 1, MEMORY_ARRAY = 3 };
enum { FUNCTION_ATTRIBUTES = 16 };
#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef struct {
    unsigned grid[3], block[3], shared;
} Shape;

typedef struct {
    int id;
    _Alignas(8) unsigned value[16];
} CUlaunchAttribute;

typedef struct {
    Shape shape;
    CUstream stream;
    CUlaunchAttribute *attributes;
    unsigned attribute_count;
} CUlaunchConfig;

typedef struct {
    CUfunction function;
    Shape shape;
    void **parameters, **extra;
    CUkernel kernel;
    CUcontext context;
} KernelNode;

typedef struct {
    CUdeviceptr address;
    size_t pitch;
    unsigned value, element_size;
    size_t width, height;
} MemsetNode;

typedef struct {
    size_t x, y, z, level;
    int memory_type;
    CUdeviceptr host, device;
    void *array, *reserved;
    size_t pitch, height;
} CopyEnd;

typedef struct {
    CopyEnd from, to;
    size_t width, height, depth;
} MemcpyNode;

#define DRIVER_FUNCTIONS(F)                                                  \
    F(cuCtxGetCurrent, CUcontext *)                                          \
    F(cuCtxGetDevice, int *)                                                 \
    F(cuCtxGetId, CUcontext, uint64_t *)                                     \
    F(cuDeviceGetAttribute, int *, int, int)                                 \
    F(cuEventCreate, CUevent *, unsigned)                                    \
    F(cuEventDestroy_v2, CUevent)                                            \
    F(cuEventElapsedTime, float *, CUevent, CUevent)                         \
    F(cuEventQuery, CUevent)                                                 \
    F(cuEventRecord, CUevent, CUstream)                                      \
    F(cuFuncGetAttribute, int *, int, CUfunction)                            \
    F(cuFuncGetModule, CUmodule *, CUfunction)                               \
    F(cuFuncGetName, const char **, CUfunction)                              \
    F(cuFuncGetParamInfo, CUfunction, size_t, size_t *, size_t *)            \
    F(cuFuncLoad, CUfunction)                                                \
    F(cuFuncSetAttribute, CUfunction, int, int)                              \
    F(cuGetProcAddress_v2, const char *, void **, int, uint64_t, int *)      \
    F(cuGraphChildGraphNodeGetGraph, CUgraphNode, CUgraph *)                 \
    F(cuGraphExecGetFlags, CUgraphExec, uint64_t *)                          \
    F(cuGraphGetNodes, CUgraph, CUgraphNode *, size_t *)                     \
    F(cuGraphKernelNodeGetAttribute, CUgraphNode, int, void *)               \
    F(cuGraphKernelNodeGetParams_v2, CUgraphNode, KernelNode *)              \
    F(cuGraphKernelNodeSetParams_v2, CUgraphNode, const KernelNode *)        \
    F(cuGraphMemcpyNodeGetParams, CUgraphNode, MemcpyNode *)                 \
    F(cuGraphMemsetNodeGetParams, CUgraphNode, MemsetNode *)                 \
    F(cuGraphNodeGetDependencies, CUgraphNode, CUgraphNode *, size_t *)      \
    F(cuGraphNodeGetType, CUgraphNode, int *)                                \
    F(cuKernelGetFunction, CUfunction *, CUkernel)                           \
    F(cuKernelGetLibrary, CUlibrary *, CUkernel)                             \
    F(cuMemGetAddressRange_v2, CUdeviceptr *, size_t *, CUdeviceptr)         \
    F(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)             \
    F(cuMemcpyDtoHAsync_v2, void *, CUdeviceptr, size_t, CUstream)           \
    F(cuMemsetD8Async, CUdeviceptr, unsigned char, size_t, CUstream)         \
    F(cuMemsetD16Async, CUdeviceptr, unsigned short, size_t, CUstream)       \
    F(cuMemsetD32Async, CUdeviceptr, unsigned, size_t, CUstream)             \
    F(cuModuleGetFunction, CUfunction *, CUmodule, const char *)             \
    F(cuModuleGetGlobal_v2, CUdeviceptr *, size_t *, CUmodule, const char *) \
    F(cuModuleLoadData, CUmodule *, const void *)                            \
    F(cuPointerGetAttributes, unsigned, int *, void **, CUdeviceptr)         \
    F(cuStreamCreate, CUstream *, unsigned)                                  \
    F(cuStreamDestroy_v2, CUstream)                                          \
    F(cuStreamGetId, CUstream, uint64_t *)                                   \
    F(cuStreamIsCapturing, CUstream, int *)                                  \
    F(cuStreamQuery, CUstream)                                               \
    F(cuStreamSynchronize, CUstream)                                         \
    F(cuThreadExchangeStreamCaptureMode, int *)

/* The driver's own functions. One that it lacks returns CU_NOT_FOUND. */
extern struct Driver {
#define FIELD(name, ...) CUresult (*name)(__VA_ARGS__);
    DRIVER_FUNCTIONS(FIELD)
#undef FIELD
} cu;

/* Whether work given to the stream goes into a graph, or that cannot be told. */
static inline bool is_capturing(CUstream stream) {
    int status = 0;
    return cu.cuStreamIsCapturing(stream, &status) || status;
}

/* While any thread captures a graph, many calls spoil it unless their thread is in the relaxed
   mode. RELAXED sets that mode until the end of the block. */
static inline void exchange_mode(int *mode) { cu.cuThreadExchangeStreamCaptureMode(mode); }
#define RELAXED                                                   \
    __attribute__((cleanup(exchange_mode))) int capture_mode = 2; \
    exchange_mode(&capture_mode)
