/* A map of the load on each expert: one column for each expert and one row for each sparse layer. With more
 * of them than cells, a cell shows the busiest of its experts. */
#include "base/array.h"
#include "tui/console/views/panels.h"

/* By an expert's tokens over what an even spread would give it. */
static const struct {
    double below;
    const char *name;
    uint32_t character;
    style ink;
} SHADES[] = {{0.5, "<0.5x", L'░', INK_FAINT},
              {1.5, "even", L'▒', INK_BLUE},
              {3, ">1.5x", L'▓', INK_YELLOW},
              {INFINITY, ">3x", L'█', INK_RED}};

/* The items that a cell covers, of which there is at least one. */
typedef struct {
    int first;
    int end;
} covered;

static covered cover(int index, int cell_count, int item_count)
{
    int first = index * item_count / cell_count;
    return (covered){first, MAX((index + 1) * item_count / cell_count, first + 1)};
}

static double busiest(const stk_model_stats *model, covered layers, covered experts)
{
    uint32_t most = 0;
    for (int layer = layers.first; layer < layers.end; layer++)
        for (int expert = experts.first; expert < experts.end; expert++)
            most = MAX(most, model->expert_loads[layer * model->expert_count + expert]);
    return most;
}

void draw_experts_panel(const stk_model_stats *model, rect area)
{
    double even = 0; /* every layer has seen the same tokens */
    for (int expert = 0; expert < model->expert_count; expert++)
        even += (double)model->expert_loads[expert] / model->expert_count;
    char detail[64];
    int length = snprintf(detail, sizeof detail, "%d in each of %d layers", model->expert_count,
                          model->sparse_layer_count);
    if (even > 0)
        snprintf(detail + length, sizeof detail - length, " · busiest %.1fx",
                 busiest(model, (covered){0, model->sparse_layer_count}, (covered){0, model->expert_count}) /
                     even);
    area = draw_box(area, "experts", detail);

    pen legend = pen_at(cut_bottom(&area, area.height > 1), 0);
    for (size_t i = 0; i < COUNT_OF(SHADES); i++) {
        pen_repeat(&legend, SHADES[i].ink, SHADES[i].character, 1);
        pen_printf(&legend, INK_SOFT, " %s ", SHADES[i].name);
    }
    int row_count = MIN(area.height, model->sparse_layer_count);
    for (int row = 0; row < row_count; row++) {
        pen line = pen_at(area, row);
        covered layers = cover(row, row_count, model->sparse_layer_count);
        for (int column = 0; column < area.width; column++) {
            double load = busiest(model, layers, cover(column, area.width, model->expert_count));
            size_t shade = 0;
            while (even > 0 && shade + 1 < COUNT_OF(SHADES) && load / even >= SHADES[shade].below)
                shade++;
            pen_repeat(&line, SHADES[shade].ink, SHADES[shade].character, 1);
        }
    }
}
