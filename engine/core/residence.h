/* The step thread's side of changes to the set of models. The loader runs each through step_loop_call. */
#ifndef STOKER_ENGINE_CORE_RESIDENCE_H
#define STOKER_ENGINE_CORE_RESIDENCE_H

#include "engine/core/runner.h"

/* One model's way onto the device. */
typedef struct {
    served_model *served;
    stk_id ticket;
    bool granted;
    runner *fresh; /* for a first load */
    model *weights;
    model *draft_weights;
    const stk_error *problem;
} placement;

/* These two take a placement. The first tries to set room aside. The second ends that, and gives the runner
 * its weights or, if there are none, ends its requests with the problem. */
step_function residence_reserve;
step_function residence_place;
/* Takes a served_model. */
step_function residence_remove;
/* One adapter's coming or going. */
typedef struct {
    served_model *served;
    served_adapter *adapter;
    model *weights;
    stk_id ticket;
    bool attached;
} attachment;

/* These take an attachment. The first keeps the model's weights on the device, if they are there, and names
 * them. The second ends that, and lists the adapter if it has weights and there is room for them. The third
 * ends an adapter's requests, and takes it off the list. */
step_function residence_pin;
step_function residence_attach;
step_function residence_detach;
/* Takes a bool. Waking brings no weights back. */
step_function residence_set_asleep;
step_function residence_forget_prefixes;

#endif
