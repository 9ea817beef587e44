/* Reading the plan, recognising its originals, and saying at exit what came of it. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "swap.h"

/* The swaps whose original is this code. */
struct Image {
    Image *next;
    const Swap *swap;
};

static Swap *swaps;
static bool used_cuda;

static const char *take(const char **at, uint64_t size) {
    const char *start = *at;
    *at += (size + 15) / 16 * 16;
    return start;
}

static bool parse(Swap *swap, const char *bytes, size_t size) {
    const char *at = bytes;
    const Header *header = swap->header = (const Header *)take(&at, sizeof *header);
    if (size < sizeof *header || memcmp(header->magic, "ciq-swap", 8) || header->version != 1 ||
        header->original_bytes > size || header->replacement_bytes > size)
        return false;
    swap->guards = (const Guard *)take(&at, header->guard_count * sizeof(Guard));
    swap->name = take(&at, header->name_bytes);
    swap->original = take(&at, header->original_bytes);
    swap->replacement = take(&at, header->replacement_bytes);
    return at == bytes + size && header->original_bytes && header->replacement_bytes &&
           header->name_bytes && !swap->name[header->name_bytes - 1];
}

static Swap *read_swap(const char *path) {
    size_t size;
    char *bytes = read_file(path, &size);
    Swap *swap = calloc(1, sizeof *swap);
    if (bytes && swap && parse(swap, bytes, size)) return swap;
    fprintf(stderr, "ciq: %s is not a swap that this ciq reads, and is left out\n", path);
    free(bytes);
    free(swap);
    return NULL;
}

/* CIQ_PLAN lists the swaps' files, with colons between them. */
static void read_plan(void) {
    const char *listed = getenv("CIQ_PLAN");
    char *paths = listed ? strdup(listed) : NULL, *rest = paths, *path;
    Swap **end = &swaps;
    while ((path = strsep(&rest, ":")))
        if (*path && (*end = read_swap(path))) end = &(*end)->next;
    free(paths);
}

/* It is read when it is first needed, so a process that uses no CUDA pays nothing. */
Swap *plan(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_plan);
    return swaps;
}

/* Where the size is unknown, only the code itself says where it ends. Code that equals the
   original so far cannot have ended, so stopping at the first difference reads nothing beyond. */
static bool is_original(const Code *code, const Swap *swap) {
    size_t size = swap->header->original_bytes, same = 0;
    if (code->size && code->size != size) return false;
    if (code->size || place_of(code->bytes).left >= size)
        return !memcmp(code->bytes, swap->original, size);
    while (same < size && code->bytes[same] == swap->original[same]) same++;
    return same == size;
}

Image *on_load(const Code *code) {
    Image *image = NULL, *more;
    used_cuda = true;
    for (const Swap *swap = plan(); swap; swap = swap->next) {
        if (!is_original(code, swap) || !(more = malloc(sizeof *more))) continue;
        *more = (Image){image, swap};
        image = more;
    }
    return image;
}

bool was_loaded_from(const Image *image, const Swap *swap) {
    while (image && image->swap != swap) image = image->next;
    return image;
}

void on_fork(void) {
    used_cuda = false;
    for (Swap *swap = swaps; swap; swap = swap->next) {
        swap->launches = swap->nodes = swap->misses = 0;
        swap->obstacle = NULL;
        swap->ahead.function = NULL;
    }
}

__attribute__((destructor)) static void report(void) {
    LOCKED;
    for (const Swap *swap = used_cuda ? swaps : NULL; swap; swap = swap->next) {
        fprintf(stderr, "ciq: %s: ", swap->name);
        if (swap->launches || swap->nodes)
            fprintf(stderr, "swapped in %lu launches and %lu graph nodes", swap->launches,
                    swap->nodes);
        else fprintf(stderr, "not swapped");
        if (swap->misses) fprintf(stderr, "; %lu did not match its guards", swap->misses);
        if (swap->obstacle) fprintf(stderr, "; %s", swap->obstacle);
        if (!swap->launches && !swap->nodes && !swap->misses && !swap->obstacle)
            fprintf(stderr, "; no launch came to it");
        fputc('\n', stderr);
    }
}
