/* `stoker doctor`: what stoker finds on this machine. It uses no network. */
#include <langinfo.h>
#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/user_folder.h"
#include "engine/tools.h"
#include "tui/cli/command.h"
#include "tui/cli/output.h"

enum {
    MAX_DRIVER_TEXT_BYTES = 4096
};

__attribute__((format(printf, 2, 3))) static void print_fact(const char *name, const char *format, ...)
{
    char text[PATH_MAX + STK_ERROR_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    printf("%-10s", name);
    print_text(stdout, text, strlen(text));
    putchar('\n');
}

static void print_library(const char *name, bool is_found, const char *version, const stk_error *why)
{
    if (is_found)
        print_fact(name, "%s", version);
    else
        print_fact(name, "missing, which matters only to several ranks: %s", why->message);
}

static bool print_device(const char *name, const char *device, stk_error *err)
{
    stk_engine_options options = STK_ENGINE_OPTIONS_INIT;
    options.device = device;
    stk_engine *engine = stk_engine_open(&options, err);
    stk_stats *stats = engine ? stk_stats_take(engine, err) : NULL;
    bool is_found = stats != NULL;
    if (is_found)
        print_fact(name, "%s, with %s of memory; %s kernels%s%s", stats->device_name,
                   format_bytes(stats->device_bytes).text, stats->kernels ? stats->kernels : "default",
                   strcmp(device, "cpu") == 0 ? " on " : "",
                   strcmp(device, "cpu") == 0 ? format_counted(stats->threads, "thread").text : "");
    char version[TOOLS_NAME_BYTES];
    stk_error why;
    if (is_found && strcmp(device, "cuda") == 0)
        print_library("NCCL", tools_find_nccl(engine, version, &why), version, &why);
    stk_free(stats);
    stk_engine_close(engine);
    return is_found;
}

static void print_gpu(const settings *chosen)
{
    bool has_card = access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
    buffer version = {0};
    if (file_read("/proc/driver/nvidia/version", MAX_DRIVER_TEXT_BYTES, &version, NULL))
        print_fact("driver", "%.*s", (int)strcspn(buffer_text(&version), "\n"), buffer_text(&version));
    buffer_free(&version);
    stk_error why;
    if (!has_card)
        print_fact("GPU", "not in use: there is no /dev/nvidiactl, so no NVIDIA card, no driver for it, or a "
                          "container that was started without --gpus");
    else if (!print_device("GPU", "cuda", &why))
        print_fact("GPU", "not in use: %s", why.message);
    else if (chosen->engine.device && strcmp(chosen->engine.device, "cpu") == 0)
        print_fact("", "not in use: config.json sets the device to cpu");
    if (has_card && getenv("CUDA_VISIBLE_DEVICES"))
        print_fact("", "CUDA_VISIBLE_DEVICES is \"%s\"", getenv("CUDA_VISIBLE_DEVICES"));
}

static void print_models(void)
{
    stk_error err;
    stk_local_model **models = stk_local_list(&err);
    int count = 0;
    uint64_t bytes = 0;
    for (; models && models[count] && models[count]->folder; count++)
        bytes += models[count]->bytes;
    if (models)
        print_fact("models", "%d downloaded, taking %s", count, format_bytes(bytes).text);
    else
        print_fact("models", "cannot be listed: %s", err.message);
    stk_free(models);
    for (const char *const *name = (const char *const[]){"HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", NULL};
         *name; name++)
        if (getenv(*name))
            print_fact("", "%s is %s", *name, getenv(*name));
}

static void print_path(const char *name, user_folder_kind kind, const char *relative)
{
    stk_error err;
    char path[PATH_MAX];
    if (user_path(path, kind, relative, &err))
        print_fact(name, "%s%s", path, access(path, F_OK) == 0 ? "" : " (not there yet)");
    else
        print_fact(name, "%s", err.message);
}

int doctor_command(invocation *call)
{
    stk_error err;
    print_fact("stoker", STK_VERSION);
    bool can_run = print_device("CPU", "cpu", &err);
    print_gpu(&call->chosen);
    char version[TOOLS_NAME_BYTES];
    stk_error why;
    print_library("MPI", tools_find_mpi(version, &why), version, &why);
    print_models();
    print_path("config", USER_CONFIG, "stoker/config.json");
    print_path("data", USER_DATA, "stoker");
    setlocale(LC_CTYPE, "");
    print_fact("terminal", "%s, %s", getenv("TERM") ? getenv("TERM") : "TERM is not set",
               strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? "UTF-8"
                                                          : "not UTF-8, so the console draws in ASCII");
    return can_run ? finish_output() : report_failure(&err);
}
