/* Launching the replacement in the original's place. */
#include "swap.h"

static _Thread_local bool in_graph;

/* For the library that records, while it runs a graph's nodes as single launches. */
EXPORT void ciq_in_graph(bool on) { in_graph = on; }

CUresult on_launch(const Launch *launch) {
    Launch swapped = *launch;
    Choice *choice;
    if (!plan()) return submit(launch);
    /* A captured launch stays the original until its graph is instantiated. */
    if (is_capturing(launch->config.stream)) return submit_to_graph(launch);
    {
        LOCKED;
        if ((choice = choose(launch, in_graph))) {
            swapped.function = choice->function;
            choice->swap->launches++;
        }
    }
    bool ready = !choice || copy_constants(choice, launch->config.stream);
    CUresult result = ready ? submit(&swapped) : CU_NOT_READY;
    if (!result || !choice) return result;
    result = submit(launch); /* A launch that is refused has done nothing. */
    LOCKED;
    choice->swap->launches--;
    if (!result) give_up(choice, "the driver refused to launch its replacement");
    return result;
}
