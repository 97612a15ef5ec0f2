/* Which heads, layers, experts and tokens are a rank's. */
#include "engine/model/share.h"

#include "base/array.h"

enum {
    VOCABULARY_UNIT = 8
};

const model_share whole_share = {.counts = {1, 1, 1}};

index_range share_of_units(const model_share *self, int count, int unit_count)
{
    if (unit_count == 0)
        return (index_range){0, count};
    int rank_count = self->counts[AXIS_TENSOR];
    int unit = count / unit_count;
    return (index_range){self->indices[AXIS_TENSOR] * unit_count / rank_count * unit,
                         MAX(unit_count / rank_count, 1) * unit};
}

static index_range even_part(int count, int index, int part_count)
{
    int first = index * count / part_count;
    return (index_range){first, (index + 1) * count / part_count - first};
}

index_range share_of_layers(const model_share *self, int layer_count)
{
    return even_part(layer_count, self->indices[AXIS_STAGE], self->counts[AXIS_STAGE]);
}

static int expert_holder_count(const model_share *self)
{
    return self->counts[AXIS_REPLICA] * self->counts[AXIS_TENSOR];
}

index_range share_of_experts(const model_share *self, int expert_count)
{
    if (!self->splits_experts)
        return (index_range){0, expert_count};
    int index = self->indices[AXIS_REPLICA] * self->counts[AXIS_TENSOR] + self->indices[AXIS_TENSOR];
    return even_part(expert_count, index, expert_holder_count(self));
}

index_range share_of_vocabulary(const model_share *self, int index, int vocabulary_size)
{
    int most = ROUND_UP(CEIL_DIV(vocabulary_size, self->counts[AXIS_TENSOR]), VOCABULARY_UNIT);
    return (index_range){index * most, MIN(most, vocabulary_size - index * most)};
}

static bool divides(int rank_count, int count, const char *what, stk_error *err)
{
    return count % rank_count == 0 ||
           FAIL(err, STK_INVALID, "%d ranks cannot share the model's %d %s", rank_count, count, what);
}

static bool narrow_mixer(int rank_count, layer_spec *layer, stk_error *err)
{
    if (layer->mixer == MIXER_DELTA) {
        if (!divides(rank_count, layer->delta.key_head_count, "linear key heads", err))
            return false;
        layer->delta.key_head_count /= rank_count;
        layer->delta.value_head_count /= rank_count;
        return true;
    }
    attention_spec *attention = &layer->attention;
    if (!divides(rank_count, attention->head_count, "attention heads", err) ||
        (rank_count % attention->kv_head_count != 0 &&
         !divides(rank_count, attention->kv_head_count, "key and value heads", err)))
        return false;
    attention->head_count /= rank_count;
    attention->kv_head_count = MAX(attention->kv_head_count / rank_count, 1);
    return true;
}

static bool check_experts(const model_share *self, const experts_spec *experts, stk_error *err)
{
    if (!self->splits_experts)
        return divides(self->counts[AXIS_TENSOR], experts->width, "rows of each expert", err);
    return experts->count >= expert_holder_count(self) ||
           FAIL(err, STK_INVALID, "the model's %d experts are too few for %d ranks", experts->count,
                expert_holder_count(self));
}

bool share_narrow_spec(const model_share *self, model_spec *spec, stk_error *err)
{
    int rank_count = self->counts[AXIS_TENSOR];
    for (layer_spec *layer = spec->layers; layer < spec->layers + spec->layer_count; layer++) {
        if (!narrow_mixer(rank_count, layer, err) ||
            !divides(rank_count, layer->mlp.width, "rows of each MLP", err) ||
            (layer->experts.count && !check_experts(self, &layer->experts, err)))
            return false;
    }
    return share_of_vocabulary(self, rank_count - 1, spec->vocabulary_size).count > 0 ||
           FAIL(err, STK_INVALID, "the model's %d tokens are too few for %d ranks", spec->vocabulary_size,
                rank_count);
}

void share_sum(const model_share *self, float *values, size_t count)
{
    if (self->counts[AXIS_TENSOR] > 1)
        self->exchange(self->context, AXIS_TENSOR,
                       &(exchange_args){.kind = EXCHANGE_SUM, .target = values, .count = count});
}
