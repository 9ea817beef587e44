/* Keeping what NVRTC is given and what it makes, so that a kernel can be traced to its source.
   A process may hold several versions of NVRTC, so each call goes to the one that was meant. */
#include <string.h>

#include "record.h"

enum { NVRTC_INTERNAL_ERROR = 11 };
typedef const char *const *Strings;
typedef int Create(void **program, const char *source, const char *name, int count, Strings headers,
                   Strings names);
typedef int Compile(void *program, int count, Strings options);

static void put_text(Job *job, const char *key, const char *text) {
    put_field(job, key, text ? text : "", text ? strlen(text) : 0);
}

static int create(Create *real, const void *caller, void **handle, const char *source,
                  const char *name, int count, Strings headers, Strings names) {
    int result = real ? real(handle, source, name, count, headers, names) : NVRTC_INTERNAL_ERROR;
    Job *job = result ? NULL : begin_job(*handle, caller);
    if (!job) return result;
    put_text(job, "source", source);
    put_text(job, "name", name);
    for (int i = 0; i < count; i++) {
        put_text(job, "header_name", names[i]);
        put_text(job, "header", headers[i]);
    }
    return result;
}

static int compile(Compile *real, void *handle, int count, Strings options) {
    int result = real ? real(handle, count, options) : NVRTC_INTERNAL_ERROR;
    Job *job = job_of(handle);
    if (!job) return result;
    if (!result) {
        for (int i = 0; i < count; i++) put_text(job, "option", options[i]);
        put_output(job, "ptx", handle, real, "nvrtcGetPTX");
        put_output(job, "cubin", handle, real, "nvrtcGetCUBIN");
    }
    end_job(job, !result);
    return result;
}

/* For a program that is linked to NVRTC. */
EXPORT int nvrtcCreateProgram(void **handle, const char *source, const char *name, int count,
                              Strings headers, Strings names) {
    Create *real = symbol_for(CALLER, __func__);
    return create(real, CALLER, handle, source, name, count, headers, names);
}

EXPORT int nvrtcCompileProgram(void *handle, int count, Strings options) {
    return compile(symbol_for(CALLER, __func__), handle, count, options);
}

/* For one that uses dlsym. */
static Create found_create;
static Compile found_compile;
REGISTER(nvrtcCreateProgram, found_create, NULL, 0);
REGISTER(nvrtcCompileProgram, found_compile, NULL, 0);

static int found_create(void **handle, const char *source, const char *name, int count,
                        Strings headers, Strings names) {
    Create *real = hook_nvrtcCreateProgram.real;
    return create(real, CALLER, handle, source, name, count, headers, names);
}

static int found_compile(void *handle, int count, Strings options) {
    return compile(hook_nvrtcCompileProgram.real, handle, count, options);
}
