/* Deciding whether a launch may run a replacement, and preparing that. */
#include <stdlib.h>
#include <string.h>

#include "swap.h"

static const char *obstacle_to(const Swap *swap, const Kernel *kernel) {
    if (!was_loaded_from(kernel->image, swap)) return "the program's code is not what was tuned";
    if (swap->header->arch != (uint32_t)kernel->arch) return "it was tuned for another GPU";
    for (uint32_t i = 0; i < swap->header->guard_count; i++)
        if (swap->guards[i].offset >= kernel->layout.bytes)
            return "a guard lies past its parameters";
    return NULL;
}

static State *new_state(const Kernel *kernel) {
    State *state = calloc(1, sizeof *state);
    if (!state) return NULL;
    Choice **end = &state->choices;
    for (Swap *swap = plan(); swap; swap = swap->next) {
        if (strcmp(swap->name, kernel->name)) continue;
        const char *obstacle = obstacle_to(swap, kernel);
        if (obstacle) swap->obstacle = obstacle;
        if (obstacle || !(*end = calloc(1, sizeof **end))) continue;
        (*end)->swap = swap;
        end = &(*end)->next;
    }
    return state;
}

static bool guards_hold(const Swap *swap, const Shape *shape, const unsigned char *bytes) {
    uint32_t values[7];
    memcpy(values, shape, sizeof values);
    for (int i = 0; i < 7; i++)
        if (swap->header->is_fixed[i] && values[i] != swap->header->shape[i]) return false;
    for (const Guard *g = swap->guards; g < swap->guards + swap->header->guard_count; g++)
        if ((bytes[g->offset] & g->mask) != g->value) return false;
    return true;
}

void give_up(Choice *choice, const char *obstacle) {
    choice->failed = true;
    choice->swap->obstacle = obstacle;
}

static bool has_layout(CUfunction function, const Layout *wanted) {
    Layout own;
    if (!read_layout(function, &own)) return false;
    bool same =
        own.count == wanted->count &&
        (!own.count || !memcmp(own.parameters, wanted->parameters, own.count * sizeof(Parameter)));
    free(own.parameters);
    return same;
}

static void prepare(Choice *choice, const Kernel *kernel, unsigned shared) {
    RELAXED;
    Replacement own;
    if (!choice->function) {
        if (!take_replacement(choice->swap, kernel->context, &own))
            return give_up(choice, "the driver does not load its replacement");
        choice->function = own.function;
        if (!has_layout(choice->function, &kernel->layout))
            return give_up(choice, "its replacement has other parameters");
        if (!find_constants(choice, kernel->module, own.module))
            return give_up(choice, "its replacement has other constants");
    }
    choice->shared = shared;
    choice->changes = attribute_changes();
    if (!copy_attributes(choice->function, kernel->function))
        give_up(choice, "its replacement does not take its attributes");
}

/* The first swap whose guards the launch meets, ready to run, or NULL. */
Choice *choose(const Launch *launch, bool in_graph) {
    static unsigned char bytes[MAX_PARAMETER_BYTES];
    const Shape *shape = &launch->config.shape;
    Kernel *kernel = kernel_of(launch->function);
    if (!kernel || (!kernel->state && !(kernel->state = new_state(kernel)))) return NULL;
    Choice *choice = kernel->state->choices;
    if (!choice || !pack_parameters(&kernel->layout, launch, bytes)) return NULL;
    for (; choice; choice = choice->next) {
        if (choice->failed) continue;
        if (!guards_hold(choice->swap, shape, bytes)) {
            choice->swap->misses++;
            continue;
        }
        if (!choice->function || shape->shared > choice->shared ||
            choice->changes != attribute_changes())
            prepare(choice, kernel, shape->shared);
        if (!choice->failed && serves(choice, launch, in_graph)) return choice;
    }
    return NULL;
}
