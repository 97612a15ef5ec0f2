/* All that the ranks ask of MPI. It is built into a plug-in, so that the program starts without MPI. */
#ifndef STOKER_ENGINE_PARALLEL_MPI_TABLE_H
#define STOKER_ENGINE_PARALLEL_MPI_TABLE_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum {
    MPI_TABLE_VERSION = 1,
    MOST_MPI_GROUPS = 4 /* group 0 has all the ranks */
};

/* Something under way, until `test` says that it has ended. So long, its memory is in use. */
typedef struct {
    uint64_t handle;
} mpi_request;

/* Runs of floats, one for each member of a group. */
typedef struct {
    const int *counts;
    const int *starts;
} mpi_runs;

/* Any thread. Only `start`, `split` and `finish` wait, and they may do so for ever. */
typedef struct {
    int version;
    void (*name_library)(char *name, size_t size);
    /* Once in a process's life. Unless `command` is NULL, it starts `rank_count` - 1 processes with that. */
    bool (*start)(char *const *command, int *rank, int *rank_count, stk_error *err);
    /* Makes `group` the ranks that give the same `label`, in their order. */
    bool (*split)(int group, int label, stk_error *err);
    void (*finish)(void);

    bool (*probe)(int peer, int tag, bool *found, size_t *bytes, stk_error *err); /* in group 0 */
    bool (*send)(int group, int peer, int tag, const void *data, size_t bytes, mpi_request *request,
                 stk_error *err);
    bool (*receive)(int group, int peer, int tag, void *data, size_t bytes, mpi_request *request,
                    stk_error *err);
    /* Each member's run of `data` goes to all the others. */
    bool (*gather)(int group, float *data, mpi_runs runs, mpi_request *request, stk_error *err);
    /* Each member gets its run of every member's source. */
    bool (*deal)(int group, const float *source, mpi_runs dealt, float *target, mpi_runs received,
                 mpi_request *request, stk_error *err);
    bool (*test)(mpi_request *request, bool *ended, stk_error *err);
} mpi_table;

/* The one symbol that the plug-in exports: a const mpi_table. */
#define MPI_TABLE_SYMBOL "stoker_mpi"

#endif
