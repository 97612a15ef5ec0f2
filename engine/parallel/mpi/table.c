/* The MPI plug-in: the only file that sees mpi.h. */
#include "engine/parallel/mpi/table.h"

#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

_Static_assert(sizeof(MPI_Request) <= sizeof(mpi_request), "a request fits its handle");

static MPI_Comm groups[MOST_MPI_GROUPS];
static MPI_Comm family; /* between a rank that started others and those */

static bool succeeded(int status, const char *action, stk_error *err)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    if (status == MPI_SUCCESS)
        return true;
    MPI_Error_string(status, text, &(int){0});
    return FAIL(err, STK_IO, "MPI failed to %s: %s", action, text);
}

static MPI_Request *handle_of(mpi_request *request)
{
    return (MPI_Request *)&request->handle;
}

static void name_library(char *name, size_t size)
{
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    MPI_Get_library_version(text, &(int){0});
    snprintf(name, size, "%.*s", (int)strcspn(text, ",\n"), text);
}

/* Open MPI's settings for ranks that we start. The user's own stand. */
static void keep_to_this_host(void)
{
    static const char *const settings[][2] = {
        {"OMPI_MCA_plm", "isolated"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader,tcp"},
        {"OMPI_MCA_btl_tcp_if_include", "lo"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"OMPI_MCA_mpi_yield_when_idle", "0"},  /* we sleep instead */
        {"OMPI_MCA_orte_enable_recovery", "1"}, /* or a rank's death kills the first before it can say so */
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        setenv(settings[i][0], settings[i][1], 0);
    /* Within a Slurm job it would look for the job's other tasks and hosts. */
    static const char *const slurm_names[] = {"SLURM_JOBID", "SLURM_NODELIST", "SLURM_STEP_ID"};
    for (size_t i = 0; i < COUNT_OF(slurm_names); i++)
        unsetenv(slurm_names[i]);
}

static bool join(char *const *command, int rank_count, stk_error *err)
{
    MPI_Comm_get_parent(&family);
    if (command && !succeeded(MPI_Comm_spawn(command[0], (char **)command + 1, rank_count - 1, MPI_INFO_NULL,
                                             0, MPI_COMM_SELF, &family, MPI_ERRCODES_IGNORE),
                              "start the other ranks", err))
        return false;
    int status = family == MPI_COMM_NULL ? MPI_Comm_dup(MPI_COMM_WORLD, &groups[0])
                                         : MPI_Intercomm_merge(family, command == NULL, &groups[0]);
    return succeeded(status, "join the ranks", err);
}

static bool start(char *const *command, int *rank, int *rank_count, stk_error *err)
{
    int used = 0;
    MPI_Initialized(&used);
    if (used)
        return FAIL(err, STK_UNSUPPORTED, "MPI starts only once in a process, and it has in this one");
    if (command)
        keep_to_this_host();
    int threading = MPI_THREAD_SINGLE;
    if (!succeeded(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &threading), "start", err))
        return false;
    if (threading != MPI_THREAD_MULTIPLE)
        return FAIL(err, STK_UNSUPPORTED,
                    "this MPI was built without MPI_THREAD_MULTIPLE, which the ranks need");
    for (int group = 0; group < MOST_MPI_GROUPS; group++)
        groups[group] = MPI_COMM_NULL;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (!join(command, *rank_count, err))
        return false;
    MPI_Comm_set_errhandler(groups[0], MPI_ERRORS_RETURN);
    MPI_Comm_rank(groups[0], rank);
    MPI_Comm_size(groups[0], rank_count);
    return true;
}

static bool split(int group, int label, stk_error *err)
{
    return succeeded(MPI_Comm_split(groups[0], label, 0, &groups[group]), "group the ranks", err);
}

static void finish(void)
{
    MPI_Barrier(groups[0]);
    for (int group = 0; group < MOST_MPI_GROUPS; group++)
        if (groups[group] != MPI_COMM_NULL)
            MPI_Comm_free(&groups[group]);
    if (family != MPI_COMM_NULL)
        MPI_Comm_disconnect(&family);
    MPI_Finalize();
}

static bool probe(int peer, int tag, bool *found, size_t *bytes, stk_error *err)
{
    int flag = 0;
    int count = 0;
    MPI_Status status;
    /* The first call only takes in what has arrived. */
    for (int i = 0; i < 2 && !flag; i++)
        if (!succeeded(MPI_Iprobe(peer, tag, groups[0], &flag, &status), "look for a message", err))
            return false;
    if (flag)
        MPI_Get_count(&status, MPI_BYTE, &count);
    *found = flag;
    *bytes = (size_t)count;
    return true;
}

static bool check_length(size_t bytes, stk_error *err)
{
    return bytes <= INT_MAX ||
           FAIL(err, STK_UNSUPPORTED,
                "a message of %zu bytes is too long for MPI; lower --max-num-batched-tokens", bytes);
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): the caller tests the requests
static bool send(int group, int peer, int tag, const void *data, size_t bytes, mpi_request *request,
                 stk_error *err)
{
    return check_length(bytes, err) &&
           succeeded(MPI_Isend(data, (int)bytes, MPI_BYTE, peer, tag, groups[group], handle_of(request)),
                     "send", err);
}

static bool receive(int group, int peer, int tag, void *data, size_t bytes, mpi_request *request,
                    stk_error *err)
{
    return check_length(bytes, err) &&
           succeeded(MPI_Irecv(data, (int)bytes, MPI_BYTE, peer, tag, groups[group], handle_of(request)),
                     "receive", err);
}

// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

static bool gather(int group, float *data, mpi_runs runs, mpi_request *request, stk_error *err)
{
    return succeeded(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, data, runs.counts, runs.starts, MPI_FLOAT,
                                     groups[group], handle_of(request)),
                     "gather", err);
}

static bool deal(int group, const float *source, mpi_runs dealt, float *target, mpi_runs received,
                 mpi_request *request, stk_error *err)
{
    return succeeded(MPI_Ialltoallv(source, dealt.counts, dealt.starts, MPI_FLOAT, target, received.counts,
                                    received.starts, MPI_FLOAT, groups[group], handle_of(request)),
                     "scatter", err);
}

static bool test(mpi_request *request, bool *ended, stk_error *err)
{
    int flag = 0;
    int status = MPI_Test(handle_of(request), &flag, MPI_STATUS_IGNORE);
    *ended = flag;
    return succeeded(status, "carry a message", err);
}

__attribute__((visibility("default"))) const mpi_table stoker_mpi = {
    .version = MPI_TABLE_VERSION,
    .name_library = name_library,
    .start = start,
    .split = split,
    .finish = finish,
    .probe = probe,
    .send = send,
    .receive = receive,
    .gather = gather,
    .deal = deal,
    .test = test,
};
