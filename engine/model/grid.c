/* The filters are those of PyTorch's interpolate, without antialiasing. */
#include "engine/model/grid.h"

#include "base/array.h"

int grid_term_count(const vision_spec *vision)
{
    static const int counts[] = {[GRID_NEAREST] = 1, [GRID_BILINEAR] = 2};
    return vision->grid_side ? counts[vision->grid_filter] : 0;
}

static grid_terms bilinear_terms(int side, int index, int count)
{
    float place = (float)index * (float)(side - 1) / (float)MAX(count - 1, 1);
    int before = MIN((int)place, side - 1);
    float past = place - (float)before;
    return (grid_terms){{before, MIN(before + 1, side - 1)}, {1 - past, past}};
}

grid_terms grid_find_terms(const vision_spec *vision, int index, int count)
{
    if (vision->grid_filter == GRID_BILINEAR)
        return bilinear_terms(vision->grid_side, index, count);
    return (grid_terms){{index * vision->grid_side / count}, {1}};
}
