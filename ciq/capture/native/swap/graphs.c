/* Swapping in graphs. A graph holds replacements only while the driver reads it. A program that
   takes a node's function and gives it new parameters thus never gets one past its guards. */
#include <stdlib.h>

#include "swap.h"

typedef struct Change {
    struct Change *next;
    CUgraphNode node;
    KernelNode original;
    Swap *swap;
} Change;

static bool set_function(CUgraphNode node, const KernelNode *from) {
    KernelNode now = {0};
    if (cu.cuGraphKernelNodeGetParams_v2(node, &now)) return false;
    now.function = from->function;
    now.kernel = from->kernel;
    now.context = from->context;
    return !cu.cuGraphKernelNodeSetParams_v2(node, &now);
}

static Change *swap_node(CUgraphNode node, Change *changes) {
    Launch launch;
    Choice *choice =
        launch_of(node, &launch) && !is_device_updatable(node) ? choose(&launch, true) : NULL;
    Change *change = choice ? calloc(1, sizeof *change) : NULL;
    if (change && !cu.cuGraphKernelNodeGetParams_v2(node, &change->original) &&
        set_function(node, &(KernelNode){.function = choice->function})) {
        change->next = changes;
        change->node = node;
        change->swap = choice->swap;
        return change;
    }
    free(change);
    return changes;
}

static Change *swap_nodes(CUgraph graph, Change *changes) {
    size_t count;
    CUgraphNode *nodes = nodes_of(graph, &count);
    for (size_t i = 0; i < count; i++) {
        int type;
        CUgraph child;
        if (cu.cuGraphNodeGetType(nodes[i], &type)) continue;
        if (type == NODE_KERNEL) changes = swap_node(nodes[i], changes);
        if (type == NODE_GRAPH && !cu.cuGraphChildGraphNodeGetGraph(nodes[i], &child))
            changes = swap_nodes(child, changes);
    }
    free(nodes);
    return changes;
}

CUresult on_instantiate(const Instantiation *instantiation) {
    Change *changes;
    {
        LOCKED;
        changes = plan() ? swap_nodes(instantiation->graph, NULL) : NULL;
    }
    CUresult result = instantiation->call(instantiation);
    if (!changes) return result;
    for (Change *change; (change = changes); free(change)) {
        LOCKED;
        set_function(change->node, &change->original);
        change->swap->nodes += !result;
        changes = change->next;
    }
    return result ? instantiation->call(instantiation) : result;
}

HOOK_AS(cuGraphExecKernelNodeSetParams_v2, cuGraphExecKernelNodeSetParams, 12050, CUgraphExec exec,
        CUgraphNode node, const KernelNode *kernel) {
    __typeof__(&cuGraphExecKernelNodeSetParams_v2) real = REAL(cuGraphExecKernelNodeSetParams_v2);
    Launch launch;
    if (kernel && plan() && launch_from(kernel, &launch) && !is_device_updatable(node)) {
        LOCKED;
        Choice *choice = choose(&launch, true);
        KernelNode swapped = {choice ? choice->function : NULL, kernel->shape, kernel->parameters,
                              kernel->extra};
        if (choice && !real(exec, node, &swapped)) {
            choice->swap->nodes++;
            return CU_SUCCESS;
        }
    }
    return real(exec, node, kernel);
}

static CUresult update(const Instantiation *instantiation);

HOOK_AS(cuGraphExecUpdate_v2, cuGraphExecUpdate, 12050, CUgraphExec exec, CUgraph graph,
        uintptr_t outcome) {
    if (!find_driver()) return CU_NOT_FOUND;
    return on_instantiate(&(Instantiation){update, &exec, graph, {outcome}});
}

static CUresult update(const Instantiation *i) {
    return REAL(cuGraphExecUpdate_v2)(*i->exec, i->graph, i->arguments[0]);
}
