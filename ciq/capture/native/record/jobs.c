/* What a compiler inside the program is given and what it makes. A job's file is a list of fields:
   a line with a key and a size, and then the bytes. sources.py reads it. None of these needs the
   lock. */
#include <stdlib.h>
#include <string.h>

#include "record.h"

static Job *jobs; /* Begun, and not ended yet. The latest comes first, since handles are reused. */

/* NULL if nobody will read it, or if the caller is one of NVIDIA's libraries. */
Job *begin_job(void *handle, const void *caller) {
    char library[NAME_BYTES] = "";
    name_nvidia_library(library, caller);
    if (library[0] || !is_recording() || !getenv("CIQ_CAPTURE_SOCKET")) return NULL;
    Job *job = calloc(1, sizeof *job);
    if (!job || !(job->fields = open_memstream(&job->bytes, &job->size))) {
        free(job);
        return NULL;
    }
    job->handle = handle;
    LOCKED;
    job->next = jobs;
    return jobs = job;
}

Job *job_of(void *handle) {
    LOCKED;
    Job *job = jobs;
    while (job && job->handle != handle) job = job->next;
    return job;
}

void put_field(Job *job, const char *key, const void *bytes, size_t size) {
    fprintf(job->fields, "%s %zu\n", key, size);
    fwrite(bytes, 1, size, job->fields);
}

/* `getter` names a function of the library that holds `from`. With "Size" added, it gives that. */
void put_output(Job *job, const char *key, void *handle, const void *from, const char *getter) {
    char sizer[NAME_BYTES];
    snprintf(sizer, sizeof sizer, "%sSize", getter);
    int (*get_size)(void *, size_t *) = symbol_for(from, sizer);
    int (*get)(void *, char *) = symbol_for(from, getter);
    size_t size;
    char *bytes = get_size && get && !get_size(handle, &size) && size ? malloc(size) : NULL;
    if (bytes && !get(handle, bytes)) put_field(job, key, bytes, size);
    free(bytes);
}

void end_job(Job *job, bool keep) {
    char file[NAME_BYTES];
    LOCKED;
    Job **link = &jobs;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    if (!fclose(job->fields) && keep) keep_file(file, "job", job->bytes, job->size);
    free(job->bytes);
    free(job);
}
