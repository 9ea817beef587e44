/* Graphs are looked at when they are instantiated, whether they were captured or built by hand. */
#include <stdlib.h>

#include "common.h"

/* For the caller to free. On failure it is NULL, and `count` is 0. */
CUgraphNode *nodes_of(CUgraph graph, size_t *count) {
    CUgraphNode *nodes = NULL;
    if (graph && !cu.cuGraphGetNodes(graph, NULL, count) && *count)
        nodes = calloc(*count, sizeof *nodes);
    if (nodes && !cu.cuGraphGetNodes(graph, nodes, count)) return nodes;
    free(nodes);
    *count = 0;
    return NULL;
}

/* What a kernel node of the current context launches. The node owns the parameters. */
bool launch_of(CUgraphNode node, Launch *launch) {
    KernelNode kernel = {0};
    return !cu.cuGraphKernelNodeGetParams_v2(node, &kernel) && launch_from(&kernel, launch);
}

bool launch_from(const KernelNode *kernel, Launch *launch) {
    CUcontext current;
    if (cu.cuCtxGetCurrent(&current)) return false;
    *launch = (Launch){
        .config.shape = kernel->shape,
        .function = kernel->function ? kernel->function : kernel->kernel,
        .parameters = kernel->parameters,
        .extra = kernel->extra,
        .entry = EXTENDED,
    };
    return !kernel->context || kernel->context == current;
}

/* Whether kernels may change the node's parameters, which the host would not see. */
bool is_device_updatable(CUgraphNode node) {
    CUlaunchAttribute attribute = {0};
    cu.cuGraphKernelNodeGetAttribute(node, LAUNCH_DEVICE_UPDATABLE, attribute.value);
    return attribute.value[0];
}

/* The variants differ only in their last one or three arguments, which are integers or pointers. */
#define INSTANTIATE(name, base, version)                                                         \
    static CUresult call_##name(const Instantiation *i);                                         \
    HOOK_AS(name, base, version, CUgraphExec *exec, CUgraph graph, uintptr_t a, uintptr_t b,     \
            uintptr_t c) {                                                                       \
        if (!find_driver()) return CU_NOT_FOUND;                                                 \
        return on_instantiate(&(Instantiation){call_##name, exec, graph, {a, b, c}});            \
    }                                                                                            \
    static CUresult call_##name(const Instantiation *i) {                                        \
        return REAL(name)(i->exec, i->graph, i->arguments[0], i->arguments[1], i->arguments[2]); \
    }

INSTANTIATE(cuGraphInstantiate, cuGraphInstantiate, 10000)
INSTANTIATE(cuGraphInstantiate_v2, cuGraphInstantiate, 11000)
INSTANTIATE(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 12050)
INSTANTIATE(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 12050)
INSTANTIATE(cuGraphInstantiateWithParams_ptsz, cuGraphInstantiateWithParams, 12050)
