/* The thread of each rank, the first included, that holds its shares of the models and carries out orders. So
 * the first rank's own threads never wait inside an exchange. */
#ifndef STOKER_ENGINE_PARALLEL_WORKER_H
#define STOKER_ENGINE_PARALLEL_WORKER_H

#include "engine/parallel/orders.h"
#include "engine/parallel/teams.h"

typedef struct {
    uint64_t steps;
    uint64_t tokens;
    uint64_t weight_bytes;
    uint64_t workspace_bytes;
    uint64_t cache_bytes;
    uint64_t handed_bytes;
} worker_figures;

typedef struct held_adapter {
    struct held_adapter *next;
    int number;
    model_adapter *weights;
} held_adapter;

typedef struct {
    model *weights; /* or NULL */
    held_adapter *adapters;
    int block_size;
    int block_counts[MAX_CACHE_GROUPS];
    uint64_t launched_count;
    uint64_t collected_count;
    int output_counts[MAX_STEPS_IN_FLIGHT];
    bool is_lent[MAX_STEPS_IN_FLIGHT]; /* the step was only for other replicas */
    uint64_t load_total;               /* of the experts' loads as they were last sent */
} held_model;

/* A load, which runs beside the steps of other models. */
typedef struct {
    bool under_way;
    pthread_t thread;
    buffer message;
    held_model loaded;
    held_adapter *adapter;
    order_answer answer;
    atomic_bool cancelled;
    atomic_bool ended;
    atomic_size_t done_bytes; /* any thread may read it */
} worker_load;

/* The first five are set before it runs, the lock is ready, and the rest start as zeros. */
typedef struct {
    wire *link;
    const char *device_name;
    device_options device;
    model_share share;
    int prefill_count;
    backend target;
    teams peers;
    held_model models[MAX_SPREAD_MODELS];
    int model_end; /* none from here on has been used */
    worker_load load;
    bool stopped;
    worker_figures figures;
    pthread_mutex_t lock;
    worker_figures published; /* under the lock */
} worker;

/* Takes a worker. Opens the device and answers with that, and ends at ORDER_STOP or at the ranks' failure. */
void *worker_run(void *context);
/* Any thread. */
worker_figures worker_describe(worker *self);

/* The worker's own: loads. The first takes the message over, and the second answers if the load has ended. */
void worker_start_load(worker *self, buffer *message);
bool worker_end_load(worker *self);
/* Also its own: sends or receives its share of the blocks of an ORDER_HAND_OVER. */
void worker_hand_over(worker *self, const order *given, message_reader *reader);

#endif
