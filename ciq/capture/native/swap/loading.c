/* Loading replacements. That takes about a millisecond each, and may wait for running kernels, so
   it is done ahead, when the program first allocates memory. */
#include "swap.h"

static bool load(const Swap *swap, Replacement *loaded) {
    RELAXED;
    if (cu.cuCtxGetId(NULL, &loaded->context) ||
        cu.cuModuleLoadData(&loaded->module, swap->replacement) ||
        cu.cuModuleGetFunction(&loaded->function, loaded->module, swap->name))
        return false;
    cu.cuFuncLoad(loaded->function);
    return true;
}

/* Each kernel gets a module of its own, since it sets the function's attributes. */
bool take_replacement(Swap *swap, uint64_t context, Replacement *taken) {
    if (!swap->ahead.function || swap->ahead.context != context) return load(swap, taken);
    *taken = swap->ahead;
    swap->ahead.function = NULL;
    return true;
}

HOOK_AS(cuMemAlloc_v2, cuMemAlloc, 12050, CUdeviceptr *address, size_t size) {
    static _Atomic bool done;
    CUresult result = REAL(cuMemAlloc_v2)(address, size);
    if (result || done || !plan()) return result;
    LOCKED;
    for (Swap *swap = done ? NULL : plan(); swap; swap = swap->next) {
        Replacement loaded;
        if (swap->header->arch == (uint32_t)current_arch() && load(swap, &loaded))
            swap->ahead = loaded;
    }
    done = true;
    return result;
}
