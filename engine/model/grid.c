/* The filters are those of PyTorch's interpolate, without antialiasing. */
#include "engine/model/grid.h"

#include <math.h>

#include "base/array.h"

int grid_term_count(const vision_spec *vision)
{
    static const int counts[] = {[GRID_NEAREST] = 1, [GRID_BILINEAR] = 2, [GRID_BICUBIC] = 4};
    return vision->grid_side ? counts[vision->grid_filter] : 0;
}

static grid_terms bilinear_terms(int side, int index, int count)
{
    float place = (float)index * (float)(side - 1) / (float)MAX(count - 1, 1);
    int before = MIN((int)place, side - 1);
    float past = place - (float)before;
    return (grid_terms){{before, MIN(before + 1, side - 1)}, {1 - past, past}};
}

/* Keys's kernel, for a distance of up to 2. */
static float cubic_weight(float distance)
{
    const float slope = -0.75f; /* at a distance of 1 */
    float from_one = distance - 1;
    if (distance > 1)
        return slope * from_one * (distance - 2) * (distance - 2);
    return from_one * ((slope + 2) * distance * distance - distance - 1);
}

static grid_terms bicubic_terms(int side, int index, int count)
{
    float place = ((float)index + 0.5f) * (float)side / (float)count - 0.5f;
    int first = (int)floorf(place) - 1;
    grid_terms terms;
    for (int i = 0; i < MAX_GRID_TERMS; i++) {
        terms.places[i] = MIN(MAX(first + i, 0), side - 1);
        terms.weights[i] = cubic_weight(fabsf(place - (float)(first + i)));
    }
    return terms;
}

grid_terms grid_find_terms(const vision_spec *vision, int index, int count)
{
    if (vision->grid_filter == GRID_BICUBIC)
        return bicubic_terms(vision->grid_side, index, count);
    if (vision->grid_filter == GRID_BILINEAR)
        return bilinear_terms(vision->grid_side, index, count);
    return (grid_terms){{index * vision->grid_side / count}, {1}};
}
