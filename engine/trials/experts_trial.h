/* A random layer of experts, at a model's shape. */
#ifndef STOKER_ENGINE_TRIALS_EXPERTS_TRIAL_H
#define STOKER_ENGINE_TRIALS_EXPERTS_TRIAL_H

#include "engine/model/expert_table.h"
#include "engine/tools.h"
#include "engine/trials/trial.h"

enum {
    MAX_TUNED_ROWS = 4096
};

typedef struct {
    trial *on;
    matrix router;
    matrix up;
    matrix down;
    experts_args args;
} experts_trial;

/* `shape` is from model_experts_shape(). The trial must stay where it is. */
void experts_trial_prepare(experts_trial *self, trial *on, const experts_args *shape, int most_rows);
double experts_trial_time(experts_trial *self, int row_count, expert_tiling tiling);
/* Finds the fastest tiling for each batch size. One that gives a wrong result fails the trial. It must have
 * been prepared for MAX_TUNED_ROWS. */
void experts_trial_tune(experts_trial *self, expert_table *table, tools_tune_progress *progress,
                        void *context);

#endif
