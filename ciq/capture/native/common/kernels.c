/* What the driver says of each kernel, asked once. */
#include <stdlib.h>
#include <string.h>

#include "common.h"

enum { BUCKETS = 1021 };
static Kernel *table[BUCKETS], *forgotten;

bool read_layout(CUfunction function, Layout *layout) {
    enum { PAST_THE_LAST = 1 };
    *layout = (Layout){0};
    size_t offset, size;
    CUresult result;
    while (!(result = cu.cuFuncGetParamInfo(function, layout->count, &offset, &size))) {
        Parameter *more = realloc(layout->parameters, (layout->count + 1) * sizeof *more);
        if (!more) break;
        layout->parameters = more;
        more[layout->count++] = (Parameter){offset, size};
        if (offset + size > layout->bytes) layout->bytes = offset + size;
    }
    if (result == PAST_THE_LAST && layout->bytes <= MAX_PARAMETER_BYTES) return true;
    free(layout->parameters);
    return false;
}

int current_arch(void) {
    enum { MAJOR = 75, MINOR = 76 };
    int device = 0, major = 0, minor = 0;
    cu.cuCtxGetDevice(&device);
    cu.cuDeviceGetAttribute(&major, MAJOR, device);
    cu.cuDeviceGetAttribute(&minor, MINOR, device);
    return 10 * major + minor;
}

static bool describe(Kernel *kernel) {
    RELAXED;
    const char *name;
    kernel->function = kernel->handle;
    if (cu.cuFuncGetName(&name, kernel->function)) { /* The runtime passes a CUkernel. */
        if (cu.cuKernelGetFunction(&kernel->function, kernel->handle)) return false;
        if (cu.cuFuncGetName(&name, kernel->function)) return false;
        cu.cuKernelGetLibrary(&kernel->library, kernel->handle);
    }
    cu.cuFuncLoad(kernel->function); /* Or the first launch's time would include the loading. */
    cu.cuFuncGetModule(&kernel->module, kernel->function);
    kernel->image = image_of(kernel->library ? kernel->library : kernel->module);
    if (kernel->library && kernel->module) remember_image(kernel->module, kernel->image);
    kernel->arch = current_arch();
    return read_layout(kernel->function, &kernel->layout) && (kernel->name = strdup(name));
}

/* The kernel in the current context, or NULL if the driver does not describe it. */
Kernel *kernel_of(CUfunction handle) {
    uint64_t context;
    if (!handle || cu.cuCtxGetId(NULL, &context)) return NULL;
    Kernel **bucket = &table[(uintptr_t)handle % BUCKETS], *kernel;
    for (kernel = *bucket; kernel; kernel = kernel->next)
        if (kernel->handle == handle && kernel->context == context) return kernel;
    Kernel found = {.next = *bucket, .handle = handle, .context = context};
    if (!describe(&found) || !(kernel = malloc(sizeof *kernel))) return NULL;
    *kernel = found;
    return *bucket = kernel;
}

/* The driver reuses the handles of what is unloaded. NULL forgets every kernel. */
void forget_kernels(const void *owner) {
    const Image *image = image_of(owner);
    for (int i = 0; i < BUCKETS; i++) {
        for (Kernel **link = &table[i], *kernel; (kernel = *link);) {
            bool owned = kernel->module == owner || kernel->library == owner;
            if (!owner || owned || (image && kernel->image == image)) {
                *link = kernel->next;
                kernel->next = forgotten;
                forgotten = kernel;
            } else {
                link = &kernel->next;
            }
        }
    }
}
