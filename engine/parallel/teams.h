/* Carries a rank's exchanges: between cards by NCCL, or else through host memory by MPI. The worker's. */
#ifndef STOKER_ENGINE_PARALLEL_TEAMS_H
#define STOKER_ENGINE_PARALLEL_TEAMS_H

#include "engine/parallel/wire.h"
#include "kernels/backend.h"

/* The first four are set before teams_join, and the rest start as zeros. */
typedef struct {
    wire *link;
    const backend *target;
    model_share *share;
    int prefill_count;        /* of the replicas, which hand blocks to each of the others */
    team *direct[AXIS_COUNT]; /* NULL where MPI carries the exchanges */
    fence *copied;
    float *staging;
    size_t staging_count;
} teams;

/* Ranks count along the tensor axis first, then the stages, then the replicas. */
int teams_stride(const model_share *share, rank_axis axis);
/* MPI's group for an axis, and the first rank of this rank's team along it. */
int teams_group(rank_axis axis);
int teams_first_rank(const model_share *share, int rank, rank_axis axis);

/* Its name and version, if the back end can load it. */
const char *teams_find_nccl(const op_table *ops, stk_error *err);
/* All ranks at once. Gives the share its way to exchange. */
bool teams_join(teams *self, bool by_nccl, stk_error *err);
bool teams_check(teams *self, stk_error *err);
/* Waits for all that the device has queued, or until the ranks fail. */
bool teams_wait(teams *self, stk_error *err);
/* Ends the exchanges under way if the ranks have failed. */
void teams_leave(teams *self);

#endif
