/* What the first rank tells the ranks to do: the calls of engine/model/model.h, as messages. */
#ifndef STOKER_ENGINE_PARALLEL_ORDERS_H
#define STOKER_ENGINE_PARALLEL_ORDERS_H

#include "engine/model/model.h"
#include "engine/parallel/wire.h"

enum {
    MAX_SPREAD_MODELS = 256
};

/* Those marked * are answered by every rank, with an order_answer. */
typedef enum {
    ORDER_JOIN, /* * whether NCCL carries the exchanges */
    ORDER_STOP,
    ORDER_LOAD,         /* * a recipe, then the folder */
    ORDER_LOAD_ADAPTER, /* * the folder */
    ORDER_CANCEL,       /* the load under way, if there is one */
    ORDER_FREE,
    ORDER_FREE_ADAPTER,
    ORDER_RESIZE_CACHE,    /* * */
    ORDER_RESIZE_FEATURES, /* * */
    ORDER_ROUND,           /* each replica's tokens in the next step, where they pool their experts */
    ORDER_ENCODE,
    ORDER_FORWARD,
    ORDER_SAMPLE,    /* the first rank of each stage sends a step_answer once the step has run */
    ORDER_HAND_OVER, /* the replica that receives, then block_moves; to that one, and to the one that sends */
} order_kind;

/* The start of an order. */
typedef struct {
    order_kind kind;
    int model;
    int subject; /* an adapter's number, a cache group, a draft head's base, or the replica that sends */
    int count;
} order;

typedef struct {
    stk_error problem;
    device_info device; /* whose kernel set is named by the next */
    char kernels[32];
    adapter_info adapter;
} order_answer;

/* Then the loads of its stage's experts, the results and the pooled rows. */
typedef struct {
    size_t workspace_bytes;
    size_t load_count; /* of all layers, or 0 if they are as before */
    int result_count;
    size_t pooled_count;
} step_answer;

/* The rest of the orders. What is read lies in the message, whose pointers are mended in place. */
void orders_put_recipe(buffer *message, const json_t *config, const model_options *options);
/* The caller releases the config. */
json_t *orders_take_recipe(message_reader *reader, model_options *options, stk_error *err);

void orders_put_tiles(buffer *message, const encoder_item *items, int item_count);
const encoder_item *orders_take_tiles(message_reader *reader, int item_count);

/* An adapter travels as its number. */
typedef int adapter_numbering(const model_adapter *adapter);
typedef const model_adapter *adapter_finding(const void *context, int number);

typedef struct {
    const model_info *info;
    int block_size;
} table_shape;

void orders_put_sequences(buffer *message, table_shape shape, const step_sequence *sequences, int count,
                          adapter_numbering *number);
const step_sequence *orders_take_sequences(message_reader *reader, table_shape shape, int count,
                                           adapter_finding *find, const void *context);

void orders_put_sampling(buffer *message, const step_sampling *sampling);
step_sampling orders_take_sampling(message_reader *reader);

#endif
