/* How the ranks start, find each other and part. */
#ifndef STOKER_ENGINE_PARALLEL_MEETING_H
#define STOKER_ENGINE_PARALLEL_MEETING_H

#include "engine/parallel/process.h"
#include "engine/parallel/wire.h"

enum {
    SETTING_BYTES = 32
};

/* What the first rank's options say, which hold for all. */
typedef struct {
    int counts[AXIS_COUNT];
    bool splits_experts;
    int prefill_count; /* of the replicas, the first ones */
    char device[SETTING_BYTES];
    char kernels[SETTING_BYTES]; /* or empty */
    int thread_count;
    bool deterministic;
    int timeout_seconds;
} rank_settings;

/* It must outlast the process, since MPI may never return from starting. */
typedef struct {
    rank_settings settings; /* the first rank sets these and the next */
    bool starts_others;
    wire link;
    process_mark marks[MAX_RANKS];
    stk_error problem;
} meeting;

/* Loads the plug-in. */
const mpi_table *meeting_find_mpi(stk_error *err);
/* Every rank calls it once. It gives each the wire, the settings, the marks and MPI's groups for its teams.
 * If the first rank calls the meeting off, the others fail with STK_CANCELLED. */
bool meeting_open(meeting *self, stk_error *err);
/* Every rank, unless they have failed. */
void meeting_close(meeting *self);
/* The share that a rank has by these settings. */
model_share meeting_share(const rank_settings *settings, int rank);

#endif
