/* Copying a graph's nodes, and running them one at a time. */
#include "steps.h"

#include <search.h>
#include <stdlib.h>

enum { MAX_DEPTH = 2000 };

typedef struct {
    Steps list;
    void *seen; /* A tree of nodes. */
} Walk;

static void add_graph(Walk *walk, CUgraph graph, int depth);

static void copy_attributes(Step *step, CUgraphNode node) {
    static const int ids[] = {LAUNCH_COOPERATIVE, LAUNCH_CLUSTER};
    CUlaunchConfig *config = &step->launch.config;
    config->attributes = step->attributes;
    for (int i = 0; i < 2; i++) {
        CUlaunchAttribute attribute = {.id = ids[i]};
        if (!cu.cuGraphKernelNodeGetAttribute(node, ids[i], attribute.value) && attribute.value[0])
            step->attributes[config->attribute_count++] = attribute;
    }
}

/* The step is followed by its own copy of the parameters, since the graph may be destroyed. */
static Step *kernel_step(CUgraphNode node) {
    Launch launch;
    Kernel *kernel = launch_of(node, &launch) ? kernel_of(launch.function) : NULL;
    Tally *tally = tally_of(kernel, &launch);
    if (!tally) return NULL;
    const Layout *layout = &kernel->layout;
    Step *step = calloc(1, sizeof *step + layout->count * sizeof(void *) + layout->bytes);
    if (!step) return NULL;
    void **pointers = (void **)(step + 1);
    unsigned char *bytes = (unsigned char *)(pointers + layout->count);
    bool known = pack_parameters(layout, &launch, bytes) && !is_device_updatable(node);
    note_parameters(kernel, known ? bytes : NULL);
    for (uint32_t i = 0; i < layout->count; i++) pointers[i] = bytes + layout->parameters[i].offset;
    *step = (Step){NODE_KERNEL, .launch = launch, .kernel = kernel, .tally = tally};
    step->launch.parameters = known ? pointers : NULL;
    step->launch.extra = NULL;
    copy_attributes(step, node);
    return step;
}

static bool is_linear(const CopyEnd *end) {
    return end->memory_type != MEMORY_ARRAY && !end->y && !end->z;
}

static CUdeviceptr address_of(const CopyEnd *end) {
    return (end->memory_type == MEMORY_HOST ? end->host : end->device) + end->x;
}

/* NULL unless the node copies or fills one span of memory. */
static Step *memory_step(CUgraphNode node, int type) {
    Step *step = calloc(1, sizeof *step);
    if (!step) return NULL;
    step->type = type;
    MemcpyNode *copy = &step->copy;
    if (type == NODE_MEMCPY && !cu.cuGraphMemcpyNodeGetParams(node, copy) && copy->height == 1 &&
        copy->depth == 1 && is_linear(&copy->from) && is_linear(&copy->to))
        return step;
    if (type == NODE_MEMSET && !cu.cuGraphMemsetNodeGetParams(node, &step->fill) &&
        step->fill.height == 1)
        return step;
    free(step);
    return NULL;
}

static bool append(Steps *list, Step *step) {
    Step **more = step ? realloc(list->steps, (list->count + 1) * sizeof *more) : NULL;
    if (!more) {
        free(step);
        return false;
    }
    list->steps = more;
    more[list->count++] = step;
    return step->type != NODE_KERNEL || step->launch.parameters;
}

static int by_address(const void *a, const void *b) { return (a > b) - (a < b); }

/* Adds a node after those that it depends on. */
static void add_node(Walk *walk, CUgraphNode node, int depth) {
    if (tfind(node, &walk->seen, by_address)) return;
    size_t count = 0;
    bool whole = depth < MAX_DEPTH && tsearch(node, &walk->seen, by_address) &&
                 !cu.cuGraphNodeGetDependencies(node, NULL, &count);
    CUgraphNode *before = whole && count ? calloc(count, sizeof *before) : NULL;
    if (count) whole = before && !cu.cuGraphNodeGetDependencies(node, before, &count);
    for (size_t i = 0; whole && i < count; i++) add_node(walk, before[i], depth + 1);
    free(before);

    int type = -1;
    CUgraph child = NULL;
    cu.cuGraphNodeGetType(node, &type);
    if (type == NODE_GRAPH) {
        whole &= !cu.cuGraphChildGraphNodeGetGraph(node, &child);
        add_graph(walk, child, depth + 1);
    } else if (type != NODE_EMPTY && depth < MAX_DEPTH) {
        whole &=
            append(&walk->list, type == NODE_KERNEL ? kernel_step(node) : memory_step(node, type));
    }
    walk->list.whole &= whole;
}

static void add_graph(Walk *walk, CUgraph graph, int depth) {
    size_t count;
    CUgraphNode *nodes = nodes_of(graph, &count);
    walk->list.whole &= count > 0;
    for (size_t i = 0; i < count; i++) add_node(walk, nodes[i], depth);
    free(nodes);
}

static void keep(void *node) {}

Steps steps_of(CUgraph graph) {
    Walk walk = {.list.whole = true};
    add_graph(&walk, graph, 0);
    tdestroy(walk.seen, keep);
    return walk.list;
}

void free_steps(Steps *list) {
    for (size_t i = 0; i < list->count; i++) free(list->steps[i]);
    free(list->steps);
}

/* The swap library's, if that is loaded too. It must treat a step as it treats the graph. */
EXPORT __attribute__((weak)) void ciq_in_graph(bool on);

CUresult run_step(const Step *step, CUstream stream) {
    const MemcpyNode *copy = &step->copy;
    if (step->type == NODE_MEMCPY)
        return cu.cuMemcpyAsync(address_of(&copy->to), address_of(&copy->from), copy->width,
                                stream);
    if (step->type == NODE_KERNEL) {
        Launch launch = step->launch;
        launch.config.stream = stream;
        if (ciq_in_graph) ciq_in_graph(true);
        CUresult result = record_launch(&launch, true);
        if (ciq_in_graph) ciq_in_graph(false);
        return result;
    }
    const MemsetNode *f = &step->fill;
    if (f->element_size == 1) return cu.cuMemsetD8Async(f->address, f->value, f->width, stream);
    if (f->element_size == 2) return cu.cuMemsetD16Async(f->address, f->value, f->width, stream);
    return cu.cuMemsetD32Async(f->address, f->value, f->width, stream);
}
