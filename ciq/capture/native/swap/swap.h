/* The library behind `ciq run`. Unless a comment says otherwise, the lock is held. */
#pragma once
#include "../common/common.h"

/* The bits of one byte of the parameters that must have a value. */
typedef struct {
    uint16_t offset;
    uint8_t mask, value;
} Guard;

/* A swap's file begins with this; plan.py writes it. The guards, the names of the kernel and
   of its constants, each with a zero, the original code and the replacement follow, each from a
   multiple of 16 bytes. */
typedef struct {
    char magic[8];
    uint32_t version, arch, guard_count, name_bytes;
    uint64_t original_bytes, replacement_bytes;
    uint32_t shape[7], is_fixed[7];
} Header;

typedef struct {
    uint64_t context;
    CUmodule module;
    CUfunction function;
} Replacement;

typedef struct Swap {
    struct Swap *next;
    const Header *header;
    const Guard *guards;
    const char *name, *original, *replacement;
    uint64_t launches, nodes, misses; /* Swapped launches and graph nodes, and failed guards. */
    const char *obstacle;             /* Why the kernel of this name could not be swapped. */
    Replacement ahead;                /* Loaded before any kernel has asked for it. */
} Swap;

/* A __constant__ variable of the program's, and the replacement's copy of it. */
typedef struct Constant {
    struct Constant *next;
    CUdeviceptr own, copy;
    size_t size;
} Constant;

/* A swap that fits a kernel, with its replacement once that is loaded in the kernel's context. */
typedef struct Choice {
    struct Choice *next;
    Swap *swap;
    CUfunction function;
    unsigned shared;  /* The most dynamic shared memory that it has been set up for. */
    uint64_t changes; /* What attribute_changes() was then. */
    Constant *constants;
    uint64_t stream; /* With constants, the one stream that it serves. */
    bool failed, has_stream;
} Choice;

struct State {
    Choice *choices;
};

/* plan.c */
Swap *plan(void); /* Needs no lock. */
bool was_loaded_from(const Image *image, const Swap *swap);

/* loading.c */
bool take_replacement(Swap *swap, uint64_t context, Replacement *taken);

/* attributes.c */
bool copy_attributes(CUfunction to, CUfunction from);
uint64_t attribute_changes(void);

/* constants.c */
bool find_constants(Choice *choice, CUmodule own, CUmodule replacement);
bool serves(Choice *choice, const Launch *launch, bool in_graph);
bool copy_constants(const Choice *choice, CUstream stream); /* Needs no lock. */

/* choice.c */
Choice *choose(const Launch *launch, bool in_graph);
void give_up(Choice *choice, const char *obstacle);
