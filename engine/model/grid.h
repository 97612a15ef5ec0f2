/* Stretches a tower's square of learned positions over a tile of any size. */
#ifndef STOKER_ENGINE_MODEL_GRID_H
#define STOKER_ENGINE_MODEL_GRID_H

#include "engine/model/spec.h"

enum {
    MAX_GRID_TERMS = 4
};

/* The weighted positions along one side that a patch is the sum of. */
typedef struct {
    int places[MAX_GRID_TERMS];
    float weights[MAX_GRID_TERMS];
} grid_terms;

/* Along one side. */
int grid_term_count(const vision_spec *vision);
/* For the `index`th of the `count` patches along a side of a tile. */
grid_terms grid_find_terms(const vision_spec *vision, int index, int count);

#endif
