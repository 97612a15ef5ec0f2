/* One large product of plain numbers, whose rate is the ceiling of whatever arithmetic bounds. */
#ifndef STOKER_ENGINE_TRIALS_PRODUCT_TRIAL_H
#define STOKER_ENGINE_TRIALS_PRODUCT_TRIAL_H

#include "engine/trials/trial.h"

/* Floating-point operations a second, with a weight of this type. */
double product_trial_rate(trial *on, dtype type);

#endif
