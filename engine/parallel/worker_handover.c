/* Moves cache blocks between matching ranks of two replicas, which have the same heads of the same layers. */
#include "engine/parallel/spread.h"
#include "engine/parallel/worker.h"

/* Bounds the host memory that an exchange through MPI takes. */
static const size_t most_run_bytes = (size_t)32 << 20;

/* How many of the moves, from the first on, are of blocks that adjoin on both sides. */
static int count_adjoining(const block_move *moves, int count, size_t block_bytes)
{
    int length = 1;
    while (length < count && (length + 1) * block_bytes <= most_run_bytes &&
           moves[length].group == moves->group && moves[length].source == moves->source + length &&
           moves[length].target == moves->target + length)
        length++;
    return length;
}

/* Blocks travel as if they were floats, whose bits an exchange that adds nothing keeps. */
void worker_hand_over(worker *self, const order *given, message_reader *reader)
{
    const model *weights = self->models[given->model].weights;
    int receiver = MESSAGE_TAKE(reader, int);
    bool receives = self->share.indices[AXIS_REPLICA] == receiver;
    const block_move *moves = message_take(reader, given->count * sizeof *moves);
    for (int done = 0, length; done < given->count; done += length) {
        const block_move *first = &moves[done];
        size_t block_bytes = model_describe(weights)->groups[first->group].block_bytes;
        length = count_adjoining(first, given->count - done, block_bytes);
        if (block_bytes == 0)
            continue; /* its stage has no layer of this group */
        float *blocks = model_cache_block(weights, first->group, receives ? first->target : first->source);
        exchange_args args = {.kind = receives ? EXCHANGE_TAKE_OVER : EXCHANGE_PASS_ON,
                              .source = blocks,
                              .target = blocks,
                              .count = length * block_bytes / sizeof(float),
                              .skipped_count = receiver - given->subject - 1};
        self->share.exchange(self->share.context, AXIS_REPLICA, &args);
        self->figures.handed_bytes += length * block_bytes;
    }
}
