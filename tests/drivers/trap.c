/* For LD_PRELOAD: causes a real CUDA error in the program. $TRAP names a FIFO; once that is opened for
 * writing, a kernel that traps runs in the context of the first card. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static const char program[] = ".version 7.0\n"
                              ".target sm_80\n"
                              ".address_size 64\n"
                              ".visible .entry fault() { trap; }\n";

/* The driver's functions, with its handles as plain pointers. Each gives 0 if it succeeds. */
typedef int retain_context(void **context, int card);
typedef int set_context(void *context);
typedef int load_module(void **module, const void *image);
typedef int find_kernel(void **kernel, void *module, const char *name);
typedef int launch_kernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
                          void **arguments, void **extra);

static void *find(const char *name)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = driver ? dlsym(driver, name) : NULL;
    if (!function)
        abort();
    return function;
}

static void *wait_and_trap(void *path)
{
    int fifo = open(path, O_RDONLY);
    void *context = NULL;
    void *module = NULL;
    void *kernel = NULL;
    if (fifo < 0 || ((retain_context *)find("cuDevicePrimaryCtxRetain"))(&context, 0) ||
        ((set_context *)find("cuCtxSetCurrent"))(context) ||
        ((load_module *)find("cuModuleLoadData"))(&module, program) ||
        ((find_kernel *)find("cuModuleGetFunction"))(&kernel, module, "fault") ||
        ((launch_kernel *)find("cuLaunchKernel"))(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL))
        abort();
    close(fifo);
    return NULL;
}

/* The thread blocks every signal, which are the program's to take. */
__attribute__((constructor)) static void start_waiting(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    char *path = getenv("TRAP");
    pthread_t thread;
    if (!path || pthread_create(&thread, NULL, wait_and_trap, path))
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
