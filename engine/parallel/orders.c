/* Each struct goes as it is, followed by what it points to. */
#include "engine/parallel/orders.h"

#include <stdlib.h>
#include <string.h>

static const size_t recipe_texts[] = {
    offsetof(model_options, dtype),         offsetof(model_options, quantization),
    offsetof(model_options, cache_dtype),   offsetof(model_options, folder),
    offsetof(model_options, runner),        offsetof(model_options, convert),
    offsetof(model_options, pooler_config),
};

void orders_put_recipe(buffer *message, const json_t *config, const model_options *options)
{
    message_put(message, options, sizeof *options);
    for (size_t i = 0; i < COUNT_OF(recipe_texts); i++)
        message_put_text(message, *(const char *const *)((const char *)options + recipe_texts[i]));
    char *text = json_dumps(config, JSON_COMPACT);
    message->failed |= !text;
    message_put_text(message, text);
    free(text);
}

json_t *orders_take_recipe(message_reader *reader, model_options *options, stk_error *err)
{
    *options = MESSAGE_TAKE(reader, model_options);
    options->ranks = NULL;
    for (size_t i = 0; i < COUNT_OF(recipe_texts); i++)
        *(const char **)((char *)options + recipe_texts[i]) = message_take_text(reader);
    const char *text = message_take_text(reader);
    return json_parse(text, strlen(text), err);
}

static size_t pixel_bytes(const image *picture)
{
    return (size_t)picture->width * picture->height * IMAGE_CHANNELS;
}

void orders_put_tiles(buffer *message, const encoder_item *items, int item_count)
{
    message_put(message, items, item_count * sizeof *items);
    for (int i = 0; i < item_count; i++) {
        const image_tile *tile = items[i].tile;
        message_put(message, tile, sizeof *tile);
        message_put(message, tile->levels, sizeof *tile->levels);
        message_put(message, tile->picture.pixels, pixel_bytes(&tile->picture));
    }
}

const encoder_item *orders_take_tiles(message_reader *reader, int item_count)
{
    encoder_item *items = message_take(reader, item_count * sizeof *items);
    for (int i = 0; i < item_count; i++) {
        image_tile *tile = message_take(reader, sizeof *tile);
        tile->levels = message_take(reader, sizeof *tile->levels);
        tile->picture.pixels = message_take(reader, pixel_bytes(&tile->picture));
        items[i].tile = tile;
    }
    return items;
}

static size_t table_bytes(table_shape shape, int group, const step_sequence *sequence)
{
    int count = CEIL_DIV(sequence->computed_count + sequence->token_count, shape.block_size);
    return shape.info->groups[group].recurrent ? 0 : count * sizeof(int32_t);
}

void orders_put_sequences(buffer *message, table_shape shape, const step_sequence *sequences, int count,
                          adapter_numbering *number)
{
    message_put(message, sequences, count * sizeof *sequences);
    for (const step_sequence *one = sequences; one < sequences + count; one++) {
        message_put(message, one->tokens, one->token_count * sizeof *one->tokens);
        for (int group = 0; group < shape.info->group_count; group++)
            message_put(message, one->blocks[group], table_bytes(shape, group, one));
        message_put(message, one->images, one->image_count * sizeof *one->images);
        message_put(message, one->saves, one->save_count * sizeof *one->saves);
        if (one->adapter)
            message_put(message, &(int){number(one->adapter)}, sizeof(int));
    }
}

const step_sequence *orders_take_sequences(message_reader *reader, table_shape shape, int count,
                                           adapter_finding *find, const void *context)
{
    step_sequence *sequences = message_take(reader, count * sizeof *sequences);
    for (step_sequence *one = sequences; one < sequences + count; one++) {
        one->tokens = message_take(reader, one->token_count * sizeof *one->tokens);
        for (int group = 0; group < shape.info->group_count; group++)
            one->blocks[group] = message_take(reader, table_bytes(shape, group, one));
        one->images = message_take(reader, one->image_count * sizeof *one->images);
        one->saves = message_take(reader, one->save_count * sizeof *one->saves);
        if (one->adapter)
            one->adapter = find(context, MESSAGE_TAKE(reader, int));
    }
    return sequences;
}

static size_t mask_bytes(const step_sampling *sampling)
{
    return sizeof(uint32_t) * sampling->mask_count * CEIL_DIV(sampling->vocabulary_size, 32);
}

void orders_put_sampling(buffer *message, const step_sampling *sampling)
{
    message_put(message, sampling, sizeof *sampling);
    message_put(message, sampling->rows, sampling->row_count * sizeof *sampling->rows);
    message_put(message, sampling->edits, sampling->edit_count * sizeof *sampling->edits);
    message_put(message, sampling->masks, mask_bytes(sampling));
}

step_sampling orders_take_sampling(message_reader *reader)
{
    step_sampling sampling = MESSAGE_TAKE(reader, step_sampling);
    sampling.rows = message_take(reader, sampling.row_count * sizeof *sampling.rows);
    sampling.edits = message_take(reader, sampling.edit_count * sizeof *sampling.edits);
    sampling.masks = message_take(reader, mask_bytes(&sampling));
    return sampling;
}
