/* What the warps of the matrix-vector kernel share: its parameters, its memory and its items. */
#pragma once

#include "kernels/cuda/gemv.cuh"
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/route.cuh"
#include "kernels/cuda/wgmma.cuh"

constexpr int CONSUMER_WARPS = 8;
constexpr int CONSUMERS = CONSUMER_WARPS * WARP;
constexpr int WEIGHT_WARP = CONSUMER_WARPS;
constexpr int INPUT_WARP = WEIGHT_WARP + 1;
constexpr int FIRST_FINISHER = (INPUT_WARP + 1) * WARP;
constexpr int TILE_PAIRS = TILE_ROWS / 2; /* of neighbouring outputs, or of a gate and its row */
constexpr int GEMV_THREADS = FIRST_FINISHER + GEMV_MAX_ROWS * TILE_PAIRS;
constexpr int MAX_NORMED_ROWS = 2;
constexpr int SUM_STAGES = 2;
constexpr int ELEMENT_BYTES = 2;
constexpr int PADDING_BYTES = 16;                              /* puts neighbouring rows in different banks */
constexpr int PLAIN_UNIT_BYTES = TILE_PAIRS * PANEL_ROW_BYTES; /* of half a tile */
constexpr int PLAIN_HALF_BYTES = CONSUMER_WARPS * PLAIN_UNIT_BYTES;
/* The next kernel starts when so many, of 8 units, are still to be asked for. */
constexpr int LEAD_STAGES = 4;
static_assert(CONSUMERS == NORM_THREADS && GEMV_MAX_ROWS <= CONSUMER_WARPS);

constexpr __host__ __device__ bool has_small_units(weight_codes codes)
{
    return unit_runs(codes) == 2;
}

enum class work {
    dense,
    expert_up,
    expert_down
};

/* What a launch does for a shared expert. It has one input row then. */
struct shared_part {
    const char *data; /* or null. Beside a router it is the weigher, which makes one more item */
    int width;        /* of its output, going up */
    int count;        /* its items going up, and its units in an item going down */
    const float *logit;
    float scale;
};

struct gemv_params {
    CUtensorMap weight_map; /* if it is row-major and `bulk` */
    epilogue out;
    tile_layout weight;
    bool tiled;
    bool bulk;
    int columns;    /* of an input row */
    int unit_count; /* in an item */
    int item_tiles; /* items run through this many tiles, and then again for the next row or choice */
    int item_count;
    int row_count;
    int item_rows;
    const void *input;
    const int32_t *input_rows;
    norm_weights norm;
    bool norms_late; /* one row, by row_norm::apply_held_rms */
    const void *factors;

    routing_rule routing;
    bool weighs_input;
    const float *logits;
    int expert_count;
    expert_choice *choices; /* from the launch that goes up to the one that goes down */
    uint32_t *loads;
    shared_part shared_expert;

    /* Shared memory holds the stages' weights, the ring of the warps' sums, then a resident input or the
     * stages' inputs. */
    int sums_offset;
    int input_offset;
    int input_row_bytes;
    int stage_units;
    int stage_weight_bytes;
    int stage_count;
    bool resident;
};

struct gemv_item {
    int tile;
    int row;    /* the first of the input */
    int choice; /* going up; NO_INDEX for the shared expert */
};

/* Its large parts and those of the roles are forced inline: one call would put the whole of it in local
 * memory. */
struct gemv_block {
    const gemv_params &params;
    ring_cursor ring;
    ring_cursor sums_ring;
    char *shared;
    expert_choice *choices;
    barrier &routed;
    barrier &input_landed; /* if it is resident, and not normed */

    __device__ char *weight_stage() const
    {
        return shared + ring.stage * params.stage_weight_bytes;
    }

    /* Of a resident input, or of all the stages' inputs. */
    __device__ char *input_row(int row) const
    {
        return shared + params.input_offset + row * params.input_row_bytes;
    }

    __device__ int stage_columns(int unit) const
    {
        int columns = unit_columns(params.weight.codes);
        return min(params.columns - unit * columns, params.stage_units * columns);
    }

    __device__ float2 *warp_sums(int warp) const
    {
        return reinterpret_cast<float2 *>(shared + params.sums_offset) +
               (sums_ring.stage * CONSUMER_WARPS + warp) * params.item_rows * TILE_PAIRS;
    }

    template <work WORK>
    __device__ gemv_item find_item(int index) const
    {
        if constexpr (WORK == work::dense)
            return {index};
        if constexpr (WORK == work::expert_down)
            return {index % params.item_tiles, index / params.item_tiles};
        if (index < params.shared_expert.count)
            return {index, 0, NO_INDEX};
        index -= params.shared_expert.count;
        int choice = index / params.item_tiles;
        return {index % params.item_tiles, choice / params.routing.chosen_count, choice};
    }

    template <work WORK>
    __device__ bool is_weigher(int index) const
    {
        return WORK == work::dense && params.shared_expert.data && index == params.item_count - 1;
    }

    /* One warp. */
    __device__ __forceinline__ void route(int row)
    {
        int count = params.routing.chosen_count;
        int own = row * count + threadIdx.x % WARP;
        /* Code that runs for the first time comes slowly from a busy memory, so it runs once before the wait,
         * on whatever the logits then are. */
#pragma unroll 1
        for (int round = 0; round < 2; round++) {
            if (round == 1)
                wait_for_earlier_kernels();
            route_row(params.routing, params.logits + row * params.expert_count, params.expert_count,
                      choices + row * count);
        }
        routed.arrive_as_warp();
        if (blockIdx.x != 0 || threadIdx.x % WARP >= count)
            return;
        publish_choice(params.choices + own, choices[own]);
        if (params.loads)
            atomicAdd(params.loads + choices[own].expert, 1);
    }

    /* The same warp, going down. The router has withdrawn the choices of the layer before: the launch that
     * goes up has waited for that, and lets this one start only afterwards. */
    __device__ void learn_route(int row)
    {
        int own = row * params.routing.chosen_count + threadIdx.x % WARP;
        if (threadIdx.x % WARP < params.routing.chosen_count)
            choices[own] = await_choice(params.choices + own);
        routed.arrive_as_warp();
    }

    template <work WORK>
    __device__ __forceinline__ void find_choices(int row)
    {
        if constexpr (WORK == work::expert_up)
            route(row);
        else if constexpr (WORK == work::expert_down)
            learn_route(row);
    }
};
