/* What the library that records and the library that swaps have in common. */
#pragma once
#include "hooks.h"

enum { MAX_PARAMETER_BYTES = 32768 };

typedef struct {
    CUlaunchConfig config;
    CUfunction function; /* Or a CUkernel. */
    void **parameters, **extra;
    enum { PLAIN, COOPERATIVE, EXTENDED } entry;
    const void *caller;
} Launch;

typedef struct {
    uint32_t offset, size;
} Parameter;

typedef struct {
    uint32_t count, bytes;
    Parameter *parameters;
} Layout;

typedef struct Image Image; /* Each library keeps what it needs of a module's code, */
typedef struct State State; /* and of a kernel. */

/* A kernel in one context. It is never freed. */
typedef struct Kernel {
    struct Kernel *next;
    CUfunction handle, function; /* As the program names it, and as a CUfunction. */
    uint64_t context;
    CUmodule module;
    CUlibrary library;
    char *name;
    int arch; /* The GPU's: 90 for sm_90. */
    Layout layout;
    Image *image; /* NULL if its loading was not seen. */
    State *state;
} Kernel;

/* Where an address lies in the files of the program. */
typedef struct {
    const char *file; /* NULL on the heap, and empty for the executable. */
    uintptr_t bias;   /* What was added to the file's addresses. */
    size_t left;      /* Bytes to the end of the segment. */
} Place;

/* The code that a module is loaded from. `size` is 0 if only the code itself says where it ends. */
typedef struct {
    const char *bytes;
    size_t size;
    const void *caller;
} Code;

/* lock.c: one lock guards all of ciq's state. LOCKED holds it until the end of the block. */
bool lock(void);
void unlock(bool *locked);
#define LOCKED __attribute__((cleanup(unlock))) bool locked = lock()

/* launch.c */
CUresult submit(const Launch *launch);
CUresult submit_to_graph(const Launch *launch);
bool pack_parameters(const Layout *layout, const Launch *launch, unsigned char *bytes);

/* kernels.c and modules.c, with the lock held */
Kernel *kernel_of(CUfunction handle);
int current_arch(void);
void forget_kernels(const void *module_or_library);
bool read_layout(CUfunction function, Layout *layout);
Image *image_of(const void *handle);
void remember_image(const void *handle, Image *image);

/* files.c */
Place place_of(const void *address);
char *read_file(const char *path, size_t *size);

/* graphs.c */
CUgraphNode *nodes_of(CUgraph graph, size_t *count);
bool launch_of(CUgraphNode node, Launch *launch);
bool launch_from(const KernelNode *kernel, Launch *launch);
bool is_device_updatable(CUgraphNode node);

typedef struct Instantiation {
    CUresult (*call)(const struct Instantiation *);
    CUgraphExec *exec;
    CUgraph graph;
    uintptr_t arguments[3];
} Instantiation;

/* Each library defines these. The last two are called with the lock held. */
CUresult on_launch(const Launch *launch);
CUresult on_instantiate(const Instantiation *instantiation);
Image *on_load(const Code *code);
void on_fork(void);
