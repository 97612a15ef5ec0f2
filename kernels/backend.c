/* Opens the CPU back end, or finds the CUDA plug-in and opens that. */
#include "kernels/backend.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/plugin.h"
#include "kernels/cpu/cpu.h"

static bool card_is_present(void)
{
    return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
}

/* The plug-in stays loaded: the CUDA runtime cannot be unloaded safely. */
static const op_table *load_plugin(stk_error *err)
{
    char path[PATH_MAX];
    if (!plugin_find(path, "libstoker-cuda.so", "build it with `make CUDA=1`", err))
        return NULL;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const op_table *ops = library ? dlsym(library, CUDA_OPS_SYMBOL) : NULL;
    if (!ops) {
        error_set(err, STK_DEVICE, "cannot load the CUDA plug-in: %s", dlerror());
        return NULL;
    }
    if (strcmp(ops->build_id, OPS_BUILD_ID) != 0) {
        error_set(err, STK_DEVICE, "%s is from another build of stoker; rebuild it with `make CUDA=1`", path);
        return NULL;
    }
    return ops;
}

static bool open_device(backend *self, const op_table *ops, const device_options *options, stk_error *err)
{
    self->ops = ops;
    self->dev = ops ? ops->open(options, err) : NULL;
    return self->dev != NULL;
}

bool backend_open(backend *self, const char *name, const device_options *options, stk_error *err)
{
    *self = (backend){0};
    if (strcmp(name, "cuda") == 0)
        return open_device(self, load_plugin(err), options, err);
    if (strcmp(name, "auto") == 0 && card_is_present()) {
        stk_error why = {0};
        if (open_device(self, load_plugin(&why), options, &why))
            return true;
        log_line(LOG_LEVEL_WARNING, "using the CPU, although there is a GPU: %s", why.message);
    } else if (strcmp(name, "auto") != 0 && strcmp(name, "cpu") != 0) {
        return FAIL(err, STK_INVALID, "unknown device \"%s\"; use auto, cpu or cuda", name);
    }
    return open_device(self, &cpu_ops, options, err);
}

void backend_close(backend *self)
{
    if (self->dev)
        self->ops->close(self->dev);
    *self = (backend){0};
}
