#include "agent/base/module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/base/arena.h"

#ifdef __SANITIZE_ADDRESS__
/* AddressSanitizer guesses the bounds of a loaded module's thread-local data from its address, now
 * and then wrongly, and the leak check at exit then crashes. The libraries of the back ends have no
 * frame pointers, so only the slow unwinder finds the frames that tests/leaks.supp names. */
const char *__asan_default_options(void);
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "intercept_tls_get_addr=0:fast_unwind_on_malloc=0";
}
#endif

/* As it loads, UCX would take over the fatal signals and patch mmap(). */
static void tame_libraries(void)
{
    setenv("UCX_MEM_EVENTS", "n", 0);
    setenv("UCX_ERROR_SIGNALS", "", 0);
    setenv("UCX_DEBUG_SIGNO", "0", 0);
    /* OpenBLAS would start a spinning thread for each core; the back end has its own threads. */
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
}

static const char *module_folder(struct arena *arena)
{
    const char *folder = getenv("TSHARD_MODULE_DIR");
    char here[PATH_MAX];
    if (folder && *folder)
        return *folder != '/' && getcwd(here, sizeof here)
                   ? arena_format(arena, "%s/%s", here, folder)
                   : folder;
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return "/usr/lib/tshard";
    return arena_format(arena, "%s/lib/tshard", dirname(dirname(program)));
}

/* As it loads, UCX reads a ucx.conf in the working folder, and that can name modules for it to run.
 * So a back end is loaded from the root folder. */
static void *load_from_root(const char *path)
{
    int here = open(".", O_PATH | O_CLOEXEC);
    /* Nothing can be read from a working folder that cannot be opened. */
    bool left = here >= 0 && chdir("/") == 0;
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (left && fchdir(here) != 0)
        abort();
    if (here >= 0)
        close(here);
    return module;
}

static const struct backend *open_module(const char *name, const char *path, struct error *error)
{
    if (access(path, F_OK) != 0) {
        error_set(error, ERROR_NOT_FOUND,
                  "the %s back end is not installed (there is no %s); install the package "
                  "tshard-agent-%s, or build tshard where its libraries are found",
                  name, path, name);
        return NULL;
    }
    void *module = load_from_root(path);
    if (!module) {
        error_set(error, ERROR_NOT_FOUND,
                  "cannot load the %s back end: %s; install that library, or add its folder to "
                  "LD_LIBRARY_PATH",
                  name, dlerror());
        return NULL;
    }
    const struct backend *backend = dlsym(module, "tshard_backend");
    if (backend && backend->abi == BACKEND_ABI)
        return backend;
    error_set(error, ERROR_INVALID, "%s is from another version of tshard; install them together",
              path);
    return NULL;
}

const struct backend *module_load(const char *name, struct error *error)
{
    struct arena arena = {0};
    tame_libraries();
    const char *path = arena_format(&arena, "%s/tshard-%s.so", module_folder(&arena), name);
    const struct backend *backend = open_module(name, path, error);
    arena_free(&arena);
    return backend;
}
