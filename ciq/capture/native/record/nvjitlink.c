/* Keeping the PTX behind what nvJitLink links, as for Numba. With link-time optimisation there is
   none among the inputs, so a twin of the link gets the same inputs, and is asked for PTX.
   Only a program that finds nvJitLink with dlsym is followed. */
#include <stdlib.h>
#include <string.h>

#include "record.h"

enum { INPUT_PTX = 2 };
typedef int Create(void **handle, uint32_t count, const char **options);
typedef int AddData(void *handle, int type, const void *data, size_t size, const char *name);
typedef int AddFile(void *handle, int type, const char *path);
typedef int Complete(void *handle);
typedef int Destroy(void **handle);

static Create create;
static AddData add_data;
static AddFile add_file;
static Complete complete;
REGISTER(nvJitLinkCreate, create, NULL, 0);
REGISTER(nvJitLinkAddData, add_data, NULL, 0);
REGISTER(nvJitLinkAddFile, add_file, NULL, 0);
REGISTER(nvJitLinkComplete, complete, NULL, 0);

static int create(void **handle, uint32_t count, const char **options) {
    Create *real = hook_nvJitLinkCreate.real;
    int result = real(handle, count, options);
    Job *job = result ? NULL : begin_job(*handle, CALLER);
    const char **more = job ? calloc(count + 1, sizeof *more) : NULL;
    bool optimises = false;
    for (uint32_t i = 0; more && i < count; i++) optimises |= !strcmp(more[i] = options[i], "-lto");
    if (optimises) more[count] = "-ptx";
    if (optimises && real(&job->twin, count + 1, more)) job->twin = NULL;
    free(more);
    return result;
}

static int add_data(void *handle, int type, const void *data, size_t size, const char *name) {
    AddData *real = hook_nvJitLinkAddData.real;
    int result = real(handle, type, data, size, name);
    Job *job = result ? NULL : job_of(handle);
    if (job && type == INPUT_PTX) put_field(job, "ptx", data, size);
    else if (job && job->twin) real(job->twin, type, data, size, name);
    return result;
}

static int add_file(void *handle, int type, const char *path) {
    AddFile *real = hook_nvJitLinkAddFile.real;
    int result = real(handle, type, path);
    Job *job = result ? NULL : job_of(handle);
    if (job && job->twin) real(job->twin, type, path);
    return result;
}

static int complete(void *handle) {
    Complete *real = hook_nvJitLinkComplete.real;
    int result = real(handle);
    Job *job = job_of(handle);
    if (!job) return result;
    if (!result) put_output(job, "cubin", handle, real, "nvJitLinkGetLinkedCubin");
    if (!result && job->twin && !real(job->twin))
        put_output(job, "ptx", job->twin, real, "nvJitLinkGetLinkedPtx");
    Destroy *destroy = symbol_for(real, "nvJitLinkDestroy");
    if (job->twin && destroy) destroy(&job->twin);
    end_job(job, !result);
    return result;
}
