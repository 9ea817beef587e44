/* A program reaches the driver by linking to it, by dlsym or by cuGetProcAddress. The wrappers are
   exported for the first way, and handed out here for the other two. */
#include "hooks.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* A sanitizer calls dlsym before it is ready to check anything. */
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

extern Hook *__start_ciq_hooks[], *__stop_ciq_hooks[];
#define EACH_HOOK(each) for (Hook **each = __start_ciq_hooks; each < __stop_ciq_hooks; each++)

struct Driver cu;
static void *_Atomic driver;
static atomic_bool ready;

typedef void *Dlsym(void *, const char *);

UNCHECKED static Dlsym *real_dlsym(void) {
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"};
    static Dlsym *volatile found;
    for (int i = 0; i < 3 && !found; i++) found = (Dlsym *)dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    return found;
}

static CUresult absent(void) { return CU_NOT_FOUND; }

/* That of ciq's other library, if it is preloaded after this one, or else the real one. */
static Dlsym *next_dlsym(void) {
    Dlsym *found = real_dlsym()(RTLD_NEXT, "ciq_dlsym");
    return found ? found : real_dlsym();
}

static void *from_driver(const char *symbol) {
    void *found = next_dlsym()(driver, symbol);
    return found ? found : absent;
}

static void resolve(void) {
#define RESOLVE(name, ...) cu.name = from_driver(#name);
    DRIVER_FUNCTIONS(RESOLVE)
    EACH_HOOK(each)
        if ((*each)->base) (*each)->real = from_driver((*each)->symbol);
    dlerror();
    ready = true;
}

bool find_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (ready) return true;
    void *loaded = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!loaded) return false;
    driver = loaded;
    pthread_once(&once, resolve);
    return true;
}

void *real_function(Hook *hook) { return find_driver() ? hook->real : absent; }

void *symbol_for(const void *caller, const char *symbol) {
    Dl_info place, own, owner;
    void *handle = dladdr(caller, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = handle ? real_dlsym()(handle, symbol) : NULL;
    if (handle) dlclose(handle);
    if (found && dladdr(found, &owner) && dladdr(&cu, &own) && owner.dli_fbase != own.dli_fbase)
        return found;
    return real_dlsym()(RTLD_NEXT, symbol);
}

__attribute__((noinline)) static Hook *hook_named(const char *symbol) {
    EACH_HOOK(each)
        if (!strcmp((*each)->symbol, symbol)) return *each;
    return NULL;
}

__attribute__((noinline)) static void *look_up(Hook *hook, void *handle, const void *caller) {
    if (hook->base) find_driver();
    void *found = handle == RTLD_DEFAULT ? symbol_for(caller, hook->symbol)
                                         : next_dlsym()(handle, hook->symbol);
    void *none = NULL; /* Of several copies of another library, the first one is wrapped. */
    if (!hook->base) atomic_compare_exchange_strong(&hook->real, &none, found);
    return found && found == hook->real ? hook->wrapper : found;
}

EXPORT UNCHECKED void *dlsym(void *handle, const char *symbol) {
    bool cuda = (symbol[0] == 'c' && symbol[1] == 'u') || (symbol[0] == 'n' && symbol[1] == 'v');
    Hook *hook = cuda && handle != RTLD_NEXT ? hook_named(symbol) : NULL;
    if (hook) return look_up(hook, handle, CALLER);
    return real_dlsym()(handle, symbol); /* A tail call, since the answer depends on the caller. */
}

EXPORT void *ciq_dlsym(void *handle, const char *symbol) __attribute__((alias("dlsym")));

/* One name means different functions at different versions. So a wrapper is handed out only for
   the very function that the driver gives at the version that the wrapper was written for. */
static CUresult wrap(CUresult result, const char *base, void **function) {
    enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };
    if (result || !*function) return result;
    EACH_HOOK(each) {
        Hook *hook = *each;
        if (!hook->base || strncmp(hook->base, base, strlen(base))) continue;
        void *known = NULL;
        int flags = strstr(hook->symbol, "_ptsz") ? PER_THREAD_STREAM : LEGACY_STREAM;
        cu.cuGetProcAddress_v2(hook->base, &known, hook->version, flags, NULL);
        if (hook->real != absent && (*function == known || *function == hook->real)) {
            *function = hook->wrapper;
            break;
        }
    }
    return result;
}

HOOK_AS(cuGetProcAddress, cuGetProcAddress, 11030, const char *base, void **function, int version,
        uint64_t flags) {
    return wrap(REAL(cuGetProcAddress)(base, function, version, flags), base, function);
}

HOOK_AS(cuGetProcAddress_v2, cuGetProcAddress, 12000, const char *base, void **function,
        int version, uint64_t flags, int *status) {
    return wrap(REAL(cuGetProcAddress_v2)(base, function, version, flags, status), base, function);
}
