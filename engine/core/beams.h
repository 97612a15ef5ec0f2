/* A request's beams as sequences. Each choice carries one beam; a beam that forks finds its parent's blocks
 * in the prefix index, and computes only the last, partial one again. */
#ifndef STOKER_ENGINE_CORE_BEAMS_H
#define STOKER_ENGINE_CORE_BEAMS_H

#include "engine/core/request.h"

/* At intake, once the choices have their prompts. Refuses what a search cannot honour. */
bool beams_prepare(request *self, stk_error *err);
/* Takes a beam's likeliest tokens. With the round's last, the beams are given their tokens and go on. */
bool beams_take(choice *self, const sample_result *result, scheduler *queue, stk_error *err);
/* Once the search has ended: makes the finished beam of this choice's rank its output. */
bool beams_write(choice *self, stk_error *err);

static inline bool beams_have_ended(const request *self)
{
    return self->beams->live_count == 0;
}

#endif
