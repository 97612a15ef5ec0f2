/* What a rank's process is known by, and how another on its host sees whether it lives. */
#ifndef STOKER_ENGINE_PARALLEL_PROCESS_H
#define STOKER_ENGINE_PARALLEL_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char host[72];
    char boot[40];     /* of the kernel, since hosts may share a name */
    uint64_t id_space; /* in which `id` counts, since containers have their own */
    int id;
} process_mark;

process_mark process_mark_own(void);
bool process_same_host(const process_mark *one, const process_mark *other);
/* Whether the next can be asked of `other` by the process `own`. */
bool process_is_visible(const process_mark *own, const process_mark *other);
bool process_lives(const process_mark *other);
uint64_t process_resident_bytes(void);

/* What the environment says of a launcher such as mpirun or srun. */
typedef struct {
    int rank;
    bool launched;    /* by one that MPI can start under */
    bool unconnected; /* as one of several tasks of srun, which was told to offer nothing to MPI */
} launch_facts;

launch_facts process_launch(void);

#endif
