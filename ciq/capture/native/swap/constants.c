/* A replacement has __constant__ variables of its own. They get the program's values before each
   launch, in its stream. A copy from a second stream could overtake the first one's, and a graph
   would need nodes for it, so those run the original. */
#include <stdlib.h>
#include <string.h>

#include "swap.h"

bool find_constants(Choice *choice, CUmodule own, CUmodule replacement) {
    const char *name = choice->swap->name, *end = name + choice->swap->header->name_bytes;
    while ((name += strlen(name) + 1) < end) {
        Constant found = {choice->constants}, *kept;
        size_t size;
        if (cu.cuModuleGetGlobal_v2(&found.own, &found.size, own, name) ||
            cu.cuModuleGetGlobal_v2(&found.copy, &size, replacement, name) || size != found.size ||
            !(kept = malloc(sizeof *kept)))
            return false;
        *kept = found;
        choice->constants = kept;
    }
    return true;
}

bool serves(Choice *choice, const Launch *launch, bool in_graph) {
    uint64_t stream;
    if (!choice->constants) return true;
    if (!in_graph && !cu.cuStreamGetId(launch->config.stream, &stream)) {
        if (!choice->has_stream) choice->stream = stream;
        choice->has_stream = true;
        if (choice->stream == stream) return true;
    }
    choice->swap->obstacle = "it reads constants, so it is swapped in one stream and in no graph";
    return false;
}

bool copy_constants(const Choice *choice, CUstream stream) {
    for (const Constant *each = choice->constants; each; each = each->next)
        if (cu.cuMemcpyAsync(each->copy, each->own, each->size, stream)) return false;
    return true;
}
