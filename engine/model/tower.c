/* All of a step's tiles run as one batch. Its inputs and results lie in the workspace, which the step's
 * forward pass takes over once the tokens' rows are in the store. */
#include "engine/model/tower.h"

#include "engine/model/dense.h"
#include "engine/model/patches.h"

enum {
    SITE_TILES,
    SITE_WINDOWS
};

enum {
    PATCHES_PER_BATCH_TOKEN = 2, /* so that a tower holds up a step about as long as a full batch of text */
    USUAL_TILE_SIDE = 8          /* in tokens, for sizing a tower that takes tiles of any size */
};

typedef struct {
    patch_inputs inputs; /* first, to reach the device in one copy */
    size_t input_bytes;
    stack_space layers;
    char *cache;
    float *staged; /* the patches before a class token joins them, or their averages */
    float *tapped;
    resampler_space resampler;
    dense_pass connector;
    float *connected; /* the connector's rows, then those of each tap's */
    size_t bytes;
} tower_space;

static patch_counts usual_tile(const vision_spec *vision)
{
    bool has_one_size = vision->grid_side && vision->grid_filter == GRID_NEAREST;
    int side = vision->patch_size * (has_one_size ? vision->grid_side : USUAL_TILE_SIDE * vision->merge_side);
    patch_counts counts = {0};
    patches_count(vision, side, side, &counts);
    return counts;
}

bool tower_size(model *self, stk_error *err)
{
    const vision_spec *vision = &self->design.vision;
    int fed_count = self->design.text.fed_layer_count;
    if (share_is_first(self->share, AXIS_STAGE) &&
        share_of_layers(self->share, self->design.text.layer_count).count < fed_count)
        return FAIL(err, STK_UNSUPPORTED,
                    "DeepStack needs the first %d layers in one stage; lower --pipeline-parallel-size",
                    fed_count);
    self->tower.target = &self->target;
    self->tower.spec = &vision->tower;
    self->tower.share = &whole_share;
    self->tower.weights = &self->weights.tower;
    self->tower.activation_type = self->text.activation_type;
    for (int i = 0; i < vision->tower.layer_count; i++)
        self->tower.places[i].site = vision->tower.layers[i].attention.local ? SITE_WINDOWS : SITE_TILES;
    patch_counts tile = usual_tile(vision);
    int64_t tile_count = (int64_t)PATCHES_PER_BATCH_TOKEN * self->options.max_batch_tokens / tile.patch_count;
    self->info.vision = (vision_info){
        .feature_row_bytes = sizeof(float) * self->design.text.hidden_size * feature_row_count(self),
        .max_encoded_tokens = (int)MAX(tile_count, 1) * tile.token_count,
        .attends_both_ways = vision->attends_both_ways,
    };
    return (!has_resampler(vision) || resampler_size(self, err)) &&
           whole_attention_open(&self->tower_attention, &self->tower, self->options.block_size,
                                self->info.type, err);
}

/* With a NULL base it only finds the size. */
static tower_space lay_out(const model *self, const patch_counts *counts, char *base)
{
    const vision_spec *vision = &self->design.vision;
    arena memory = {.base = base};
    tower_space space = {.inputs = patches_lay_out(self, counts, &memory)};
    space.input_bytes = memory.used_bytes;
    size_t patch_scratch = stack_scratch_bytes(&self->tower, &self->weights.patches, counts->patch_count);
    space.layers = stack_lay_out(&self->tower, counts->patch_count, patch_scratch, &memory);
    int sequence_count = MAX(counts->tile_count, counts->window_count);
    space.cache =
        arena_take(&memory, whole_cache_bytes(&self->tower_attention, counts->patch_count, sequence_count));
    int staged_count = vision->tower.vocabulary_size ? counts->patch_count
                       : vision->averages            ? counts->merged_count
                                                     : 0;
    space.staged = arena_take(&memory, sizeof(float) * staged_count * vision->tower.hidden_size);
    if (has_resampler(vision))
        space.resampler = resampler_lay_out_space(self, &space.inputs.resampler, &memory);
    space.connector = dense_lay_out(&self->tower, &vision->connector, self->weights.connector,
                                    counts->merged_count, &memory);
    space.tapped = arena_take(&memory, sizeof(float) * vision->taps.count * counts->patch_count *
                                           vision->tower.hidden_size);
    space.connected = vision->taps.count
                          ? arena_take(&memory, self->info.vision.feature_row_bytes * counts->merged_count)
                          : space.connector.outputs[vision->connector.count - 1];
    space.bytes = memory.used_bytes;
    return space;
}

size_t tower_workspace_bytes(const model *self)
{
    patch_counts tile = usual_tile(&self->design.vision);
    int count = self->info.vision.max_encoded_tokens / tile.token_count;
    patch_counts all = {count, count * tile.window_count, count * tile.patch_count, count * tile.merged_count,
                        count * tile.token_count};
    return lay_out(self, &all, NULL).bytes;
}

static void add_positions(const model *self, const patch_inputs *inputs, float *residual)
{
    for (int i = 0; i < inputs->term_count; i++) {
        size_t first = (size_t)i * inputs->counts.patch_count;
        self->target.ops->embed(self->target.dev,
                                &(embed_args){
                                    .token_count = inputs->counts.patch_count,
                                    .tokens = inputs->term_rows + first,
                                    .table = &self->weights.tower.positions,
                                    .scale = 1,
                                    .row_scales = inputs->term_weights ? inputs->term_weights + first : NULL,
                                    .accumulate = true,
                                    .output = residual,
                                });
    }
}

static void embed_patches(const model *self, const tower_space *space)
{
    const backend *target = &self->target;
    const model_spec *spec = self->tower.spec;
    const patch_inputs *inputs = &space->inputs;
    float *projected = spec->vocabulary_size ? space->staged : space->layers.residual;
    target->ops->linear(target->dev, &(linear_args){
                                         .row_count = inputs->counts.patch_count,
                                         .input = inputs->pixels,
                                         .weight = &self->weights.patches.weight,
                                         .bias = self->weights.patches.bias,
                                         .scale = 1,
                                         .output = {projected, DTYPE_F32},
                                         .scratch = space->layers.scratch,
                                     });
    if (spec->vocabulary_size)
        target->ops->embed(target->dev, &(embed_args){
                                            .token_count = inputs->counts.patch_count,
                                            .tokens = inputs->sources,
                                            .table = &self->weights.tower.embedding,
                                            .scale = 1,
                                            .features = projected,
                                            .output = space->layers.residual,
                                        });
    add_positions(self, inputs, space->layers.residual);
}

/* Gives the connector's input. */
static float *run_tower(const model *self, const tower_space *space)
{
    const patch_inputs *inputs = &space->inputs;
    stack_pass pass = {
        .stack = &self->tower,
        .space = space->layers,
        .token_count = inputs->counts.patch_count,
        .positions = inputs->positions,
        .taps = self->design.vision.taps,
        .tapped = space->tapped,
        .sites = {[SITE_TILES] = whole_site(&self->tower_attention, &inputs->tiles, space->cache),
                  [SITE_WINDOWS] = whole_site(&self->tower_attention, &inputs->windows, space->cache)},
    };
    embed_patches(self, space);
    stack_run(&pass);
    stack_norm(&pass, self->weights.tower.final_norm, space->layers.residual, pass.token_count);
    stack_norm(&pass, self->weights.second_norm, space->layers.residual, pass.token_count);
    if (has_resampler(&self->design.vision))
        return resampler_run(self, &inputs->resampler, &space->resampler, space->layers.residual);
    /* Patches that are laid side by side already are. */
    float *merged = self->design.vision.averages ? space->staged : space->layers.residual;
    if (self->design.vision.averages)
        self->target.ops->pool(self->target.dev, &(pool_args){
                                                     .row_count = inputs->counts.merged_count,
                                                     .width = self->tower.spec->hidden_size,
                                                     .input = space->layers.residual,
                                                     .starts = inputs->merge_starts,
                                                     .counts = inputs->merge_counts,
                                                     .output = merged,
                                                 });
    return merged;
}

static void run_connectors(const model *self, const tower_space *space, float *merged)
{
    const model_weights *weights = &self->weights;
    size_t tap_size = (size_t)space->inputs.counts.patch_count * self->tower.spec->hidden_size;
    dense_pass pass = space->connector;
    float **output = &pass.outputs[pass.chain->count - 1];
    *output = space->connected;
    dense_run(&self->target, &pass, weights->connector_norm, merged);
    for (int i = 0; i < self->design.vision.taps.count; i++) {
        pass.weights = weights->tap_connectors[i];
        *output += (size_t)pass.row_count * self->design.text.hidden_size;
        dense_run(&self->target, &pass, weights->tap_norms[i], space->tapped + i * tap_size);
    }
}

static bool count_patches(const model *self, const encoder_item *items, int item_count, patch_counts *counts,
                          stk_error *err)
{
    for (int i = 0; i < item_count; i++) {
        const image_tile *tile = items[i].tile;
        int before = counts->token_count;
        patches_count(&self->design.vision, tile->picture.width, tile->picture.height, counts);
        if (counts->token_count - before != tile->token_count || tile->token_count < 1)
            return FAIL(err, STK_INVALID,
                        "the image processor gives %d tokens to a tile of %dx%d, and the vision tower %d; "
                        "its settings do not suit config.json",
                        tile->token_count, tile->picture.width, tile->picture.height,
                        counts->token_count - before);
    }
    return true;
}

bool model_encode(model *self, const encoder_item *items, int item_count, stk_error *err)
{
    if (item_count == 0)
        return true;
    const backend *target = &self->target;
    host_buffer *staging = &launching_slot(self)->patches;
    patch_counts counts = {0};
    if (!count_patches(self, items, item_count, &counts, err))
        return false;
    if (self->delegate)
        return self->delegate->encode(self->spread, items, item_count, err);
    tower_space space = lay_out(self, &counts, self->workspace.base);
    if (!model_grow_region(self, &self->workspace, space.bytes, err) ||
        !model_grow_host_buffer(self, staging, space.input_bytes, err))
        return false;
    patch_inputs staged = patches_lay_out(self, &counts, &(arena){.base = staging->data});
    patches_fill(self, &staged, items);
    target->ops->copy_to_device(target->dev, self->workspace.base, staging->data, space.input_bytes);

    run_connectors(self, &space, run_tower(self, &space));
    pool_args store = {
        .width = self->design.text.hidden_size, .input = space.connected, .starts = space.inputs.token_rows};
    for (int i = 0; i < item_count; i++) {
        store.row_count = items[i].tile->token_count * feature_row_count(self);
        store.output =
            (float *)(self->features.base + items[i].first_row * self->info.vision.feature_row_bytes);
        target->ops->pool(target->dev, &store);
        store.starts += store.row_count;
    }
    return true;
}
