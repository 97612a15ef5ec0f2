/* A weight times up to 8 input rows, with the norm before and the epilogue after. Bound by reading the
 * weight.
 *
 * One block on each multiprocessor takes items in turn: tiles of 16 weight rows. One warp streams them
 * through a ring, 8 or 16 units to a stage. It starts before the earlier kernels end, and a block takes half
 * of the shared memory, so that memory stays busy across kernel boundaries. Eight warps divide the units and
 * multiply on tensor cores, the weight being the 16 x 16 operand. Two more add up their sums and finish them.
 * A small input stays in shared memory. Any other comes through the ring, copied by a warp of its own.
 *
 * For experts an item has one input row. Going up, every block repeats the routing, and an item is a tile of
 * one chosen expert. Those of a shared expert come first, since they need not wait for it. Going down, an
 * item is the same tile of all of a row's experts, end to end, which sums them. */
#pragma once

#include "kernels/cuda/gemv.cuh"
#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/predicated.cuh"
#include "kernels/cuda/route.cuh"
#include "kernels/cuda/wgmma.cuh"

constexpr int CONSUMER_WARPS = 8;
constexpr int CONSUMERS = CONSUMER_WARPS * WARP;
constexpr int WEIGHT_WARP = CONSUMER_WARPS;
constexpr int INPUT_WARP = WEIGHT_WARP + 1;
constexpr int FIRST_FINISHER = (INPUT_WARP + 1) * WARP;
constexpr int TILE_PAIRS = TILE_ROWS / 2; /* of neighbouring outputs, or of a gate and its row */
constexpr int GEMV_THREADS = FIRST_FINISHER + GEMV_MAX_ROWS * TILE_PAIRS;
constexpr int MAX_RESIDENT_ROWS = 2;
constexpr int SUM_STAGES = 2;
constexpr int ELEMENT_BYTES = 2;
constexpr int PADDING_BYTES = 16;                              /* puts neighbouring rows in different banks */
constexpr int PLAIN_UNIT_BYTES = TILE_PAIRS * PANEL_ROW_BYTES; /* of half a tile */
constexpr int PLAIN_HALF_BYTES = CONSUMER_WARPS * PLAIN_UNIT_BYTES;
constexpr int SWIZZLE_BYTES = 1024; /* to which such a stage is aligned */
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

template <weight_codes OWN_CODES, bool IS_TILED = true, bool HAS_ONE_GROUP = true, int WARP_UNITS = 1>
struct weight_format {
    static constexpr weight_codes CODES = OWN_CODES;
    static constexpr bool TILED = IS_TILED;
    static constexpr bool ONE_GROUP = HAS_ONE_GROUP; /* in a unit */
    static constexpr int UNITS = WARP_UNITS; /* that a warp takes of a stage; 2 only for one input row */
};

struct gemv_item {
    int tile;
    int row;    /* the first of the input */
    int choice; /* going up; NO_INDEX for the shared expert */
};

struct unit_run {
    const char *start;
    int count;
};

/* A warp's way through an item's units. Lane i has found run i. */
struct unit_walk {
    unit_run own;
    unit_run rest = {};
    int next = 0;

    __device__ unit_run take(int most, int unit_bytes)
    {
        if (rest.count == 0) {
            rest.start = reinterpret_cast<const char *>(
                __shfl_sync(ALL_LANES, reinterpret_cast<uintptr_t>(own.start), next));
            rest.count = __shfl_sync(ALL_LANES, own.count, next++);
        }
        unit_run taken = {rest.start, min(rest.count, most)};
        rest = {rest.start + taken.count * unit_bytes, rest.count - taken.count};
        return taken;
    }
};

/* Its large parts are forced inline: one call would put the whole of it in local memory. */
template <class T, work WORK>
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

    __device__ bool is_weigher(int index) const
    {
        return WORK == work::dense && params.shared_expert.data && index == params.item_count - 1;
    }

    /* A stage of a row-major weight is [half][unit][g][64 columns], swizzled. What lies past the weight's
     * last row or column reaches only sums that are not used. */
    __device__ void copy_rows(stage_copies &copies, uint32_t stage, int tile, int unit) const
    {
        const epilogue &out = params.out;
        if (is_weigher(tile)) {
            copies.add<CONSUMER_WARPS>(stage, PLAIN_UNIT_BYTES,
                                       params.shared_expert.data + unit * PANEL_ROW_BYTES, PANEL_ROW_BYTES,
                                       params.unit_count - unit, PANEL_ROW_BYTES);
            return;
        }
        if (params.bulk) {
            copies.add_box(stage, &params.weight_map, tile * TILE_PAIRS, unit, 2 * PLAIN_HALF_BYTES);
            return;
        }
        for (int slot = 0; slot < TILE_ROWS; slot++) {
            int g = slot % TILE_PAIRS;
            int half = slot / TILE_PAIRS;
            size_t row = out.gated ? min(tile * TILE_PAIRS + g, out.width - 1) + half * out.width
                                   : min(tile * TILE_ROWS + 2 * g + half, out.width - 1);
            const char *start =
                params.weight.data + row * params.columns * ELEMENT_BYTES + unit * PANEL_ROW_BYTES;
            for (int chunk = threadIdx.x % WARP; chunk * 8 < stage_columns(unit); chunk += WARP)
                copy_async(stage + half * PLAIN_HALF_BYTES + chunk / 8 * PLAIN_UNIT_BYTES +
                               panel_offset(g, chunk % 8),
                           start + chunk * 16);
        }
    }

    /* The units of an item that lie together: all, or going down, those of one expert. */
    __device__ unit_run find_run(const gemv_item &item, int run) const
    {
        const tile_layout &weight = params.weight;
        const shared_part &common = params.shared_expert;
        if constexpr (WORK == work::dense)
            return {weight.data + weight.offset(0, item.tile, 0), weight.unit_count};
        if constexpr (WORK == work::expert_up) {
            bool is_shared = item.choice == NO_INDEX;
            int tile = min(item.tile, ((is_shared ? common.width : params.out.width) - 1) / TILE_PAIRS);
            return {is_shared ? common.data + weight.offset(0, tile, 0)
                              : weight.data + weight.offset(choices[item.choice].expert, tile, 0),
                    weight.unit_count};
        }
        int choice = run - (common.count > 0);
        if (choice < 0)
            return {common.data + static_cast<size_t>(item.tile * common.count) * weight.unit_bytes,
                    common.count};
        int expert =
            choices[item.row * params.routing.chosen_count + min(choice, params.routing.chosen_count - 1)]
                .expert;
        return {weight.data + weight.offset(expert, item.tile, 0), weight.unit_count};
    }

    __device__ void copy_units(stage_copies &copies, uint32_t stage, unit_walk &walk, int first) const
    {
        int unit_bytes = params.weight.unit_bytes;
        for (int left = min(params.unit_count - first, params.stage_units); left > 0;) {
            unit_run run = walk.take(left, unit_bytes);
            copies.add<1>(stage, 0, run.start, 0, 1, run.count * unit_bytes);
            stage += run.count * unit_bytes;
            left -= run.count;
        }
    }

    __device__ __forceinline__ void stream_weight()
    {
        int item_stages = ceil_div(params.unit_count, params.stage_units);
        int total = ceil_div(params.item_count - static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x)) *
                    item_stages;
        /* Going up, the next kernel must start after the wait, which comes once the ring is full. */
        int handing_over = max(total - 1 - LEAD_STAGES * CONSUMER_WARPS / params.stage_units,
                               WORK == work::expert_up ? min(total, params.stage_count) - 1 : 0);
        int issued = 0;
        for (int index = blockIdx.x; index < params.item_count; index += gridDim.x) {
            gemv_item item = find_item(index);
            if (WORK != work::dense && item.choice != NO_INDEX)
                routed.wait(0);
            unit_walk walk = {find_run(item, threadIdx.x % WARP)};
            for (int unit = 0; unit < params.unit_count;
                 unit += params.stage_units, ring.advance(), issued++) {
                stage_copies copies = {params.bulk, ring.wait_until_empty(), reuse::once};
                uint32_t stage = shared_address(weight_stage());
                if (WORK != work::dense || params.tiled)
                    copy_units(copies, stage, walk, unit);
                else
                    copy_rows(copies, stage, index, unit);
                copies.arrive();
                if (issued == handing_over) {
                    if constexpr (WORK == work::expert_up)
                        wait_for_earlier_kernels();
                    let_next_kernel_start();
                }
            }
        }
    }

    __device__ __forceinline__ void stream_input()
    {
        wait_for_earlier_kernels();
        size_t row_bytes = params.columns * ELEMENT_BYTES;
        if (params.resident) {
            stage_copies copies = {params.bulk, input_landed, reuse::normal};
            copies.add<MAX_RESIDENT_ROWS>(shared_address(input_row(0)), params.input_row_bytes,
                                          static_cast<const char *>(params.input), row_bytes,
                                          params.row_count, row_bytes);
            copies.arrive();
            return;
        }
        for (int index = blockIdx.x; index < params.item_count; index += gridDim.x) {
            const char *row = static_cast<const char *>(params.input) + find_item(index).row * row_bytes;
            for (int unit = 0; unit < params.unit_count; unit += params.stage_units, ring.advance()) {
                stage_copies copies = {params.bulk, ring.wait_until_empty(), reuse::normal};
                copies.add<GEMV_MAX_ROWS>(shared_address(input_row(ring.stage * params.item_rows)),
                                          params.input_row_bytes,
                                          row + unit * unit_columns(params.weight.codes) * ELEMENT_BYTES,
                                          row_bytes, params.item_rows, stage_columns(unit) * ELEMENT_BYTES);
                copies.arrive();
            }
        }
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

    __device__ __forceinline__ void find_choices(int row)
    {
        if constexpr (WORK == work::expert_up)
            route(row);
        else if constexpr (WORK == work::expert_down)
            learn_route(row);
    }

    __device__ __forceinline__ void prepare_input()
    {
        row_norm norm(params.norm, params.columns);
        int first = params.input_rows ? params.input_rows[0] : 0;
        wait_for_earlier_kernels();
#pragma unroll
        for (int i = 0; i < MAX_RESIDENT_ROWS && i < params.row_count; i++) {
            size_t row = i == 0 ? first : params.input_rows ? params.input_rows[i] : i;
            T *normed = reinterpret_cast<T *>(input_row(i));
            norm.apply(static_cast<const float *>(params.input) + row * params.columns,
                       [&](int column, float4 value) { store4(normed + column, value); });
            sync_team<CONSUMERS>();
        }
    }

    /* `left` columns remain from the start of these 32. What lies past them may be anything. */
    template <bool WHOLE>
    static __device__ void multiply_piece(uint4 first, uint4 second, uint4 values, int left,
                                          float (&sums)[2][4])
    {
        if (!WHOLE && left < PIECE_COLUMNS) {
            values.w = second.z = second.w = 0;
            if (left <= 16)
                values.z = second.x = second.y = 0;
            if (left <= 8)
                values.y = first.z = first.w = 0;
            if (left <= 0)
                return;
        }
        mma<T>(sums[0], first, values.x, values.y);
        mma<T>(sums[1], second, values.z, values.w);
    }

    /* For one input row, it takes fewer instructions to scale the sums of a piece than its weights. The zero
     * in a scale's lowest byte moves it by under 2e-6. */
    static __device__ void multiply_nibbles(const char *unit, int piece, int group, uint4 values,
                                            float (&sums)[4])
    {
        uint2 scales = read_scale_words(unit, CODES_INT4, group);
        uint4 run = read_run(unit, piece / 2);
        auto upper = [&](int i) {
            return centre_nibbles<T>(piece % 2 ? run.z : run.x, i, scales.x);
        };
        auto lower = [&](int i) {
            return centre_nibbles<T>(piece % 2 ? run.w : run.y, i, scales.y);
        };
        float own[4] = {};
        mma<T>(own, {upper(0), lower(0), upper(1), lower(1)}, values.x, values.y);
        mma<T>(own, {upper(2), lower(2), upper(3), lower(3)}, values.z, values.w);
        sums[0] = fmaf(own[0], __uint_as_float(scales.x), sums[0]);
        sums[2] = fmaf(own[2], __uint_as_float(scales.y), sums[2]);
    }

    template <class Format, bool WHOLE>
    __device__ __forceinline__ void multiply_unit(uint32_t unit, uint32_t input, int left,
                                                  float (&sums)[2][4]) const
    {
        constexpr int PIECES = unit_columns(Format::CODES) / PIECE_COLUMNS;
        const char *codes = static_cast<const char *>(__cvta_shared_to_generic(unit));
        unsigned groups = Format::ONE_GROUP ? 1 : params.weight.unit_groups;
        auto read_values = [&](int piece) {
            return load_matrices<false>(input + piece * PIECE_COLUMNS * ELEMENT_BYTES);
        };
        /* The experts' kernels have no registers left for this way. */
        if constexpr (WORK == work::dense && WHOLE && Format::CODES == CODES_INT4 && Format::UNITS == 2) {
#pragma unroll
            for (int i = 0; i < PIECES; i++)
                multiply_nibbles(codes, i, i * groups / PIECES, read_values(i), sums[0]);
        } else {
            uint4 values[PIECES];
#pragma unroll
            for (int i = 0; i < PIECES; i++)
                values[i] = read_values(i);
#pragma unroll
            for (int half = 0; half < PIECES / 2; half++) {
                uint4 weights[4];
                if constexpr (Format::TILED)
                    decode_operands<T, Format::CODES>(codes, groups, half, weights);
                else
                    for (int i = 0; i < 4; i++)
                        weights[i] = load_matrices<false>(unit ^ i * 16 * ELEMENT_BYTES);
#pragma unroll
                for (int i = 0; i < 2; i++)
                    multiply_piece<WHOLE>(weights[2 * i], weights[2 * i + 1], values[2 * half + i],
                                          left - (2 * half + i) * PIECE_COLUMNS, sums);
            }
        }
    }

    /* Takes two mma results: weight rows down, input rows across. */
    __device__ void hand_over(const float (&sums)[2][4])
    {
        barrier &full = sums_ring.wait_until_empty();
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (int row = threadIdx.x % 4 * 2 + i; row < params.item_rows)
                warp_sums(threadIdx.x / WARP)[row * TILE_PAIRS + threadIdx.x % WARP / 4] = {
                    sums[0][i] + sums[1][i], sums[0][2 + i] + sums[1][2 + i]};
        full.arrive_as_warp();
        sums_ring.advance();
    }

    /* Two warps share a scheduler, so every instruction in a stage's loop counts. */
    template <class Format>
    __device__ __forceinline__ void multiply_items(int warp)
    {
        constexpr int COLUMNS = Format::UNITS * unit_columns(Format::CODES); /* of a warp */
        constexpr int STAGE_COLUMNS = CONSUMER_WARPS * COLUMNS;
        int lane = threadIdx.x % WARP;
        uint32_t first_unit =
            kept_in_register(shared_address(shared) +
                             (Format::TILED ? warp * Format::UNITS * params.weight.unit_bytes
                                            : lane / 8 % 2 * PLAIN_HALF_BYTES + warp * PLAIN_UNIT_BYTES +
                                                  panel_offset(lane % 8, lane / 16)));
        uint32_t first_input =
            kept_in_register(shared_address(input_row(min(lane % 8, params.item_rows - 1))) + lane / 8 * 16 +
                             warp * COLUMNS * ELEMENT_BYTES);
        uint32_t input_step = kept_in_register(params.resident ? STAGE_COLUMNS * ELEMENT_BYTES : 0);
        uint32_t input_stage_bytes =
            kept_in_register(params.resident ? 0 : params.item_rows * params.input_row_bytes);
        for (int index = blockIdx.x; index < params.item_count; index += gridDim.x) {
            uint32_t input = first_input;
            if (WORK != work::dense && params.row_count > 1 && params.resident)
                input += find_item(index).row * params.input_row_bytes;
            float sums[2][4] = {};
            int left = params.columns - warp * COLUMNS;
            auto take_stage = [&](auto whole) {
                constexpr bool WHOLE = decltype(whole)::value;
                barrier &empty = ring.wait_until_full();
#pragma unroll
                for (int i = 0; i < Format::UNITS; i++)
                    if (int column = i * unit_columns(Format::CODES); WHOLE || left > column)
                        multiply_unit<Format, WHOLE>(first_unit + ring.stage * params.stage_weight_bytes +
                                                         i * params.weight.unit_bytes,
                                                     input + ring.stage * input_stage_bytes +
                                                         column * ELEMENT_BYTES,
                                                     left - column, sums);
                empty.arrive_as_warp();
                ring.advance();
                input += input_step;
                left -= STAGE_COLUMNS;
            };
            while (left >= COLUMNS)
                take_stage(std::true_type{});
            if (left + warp * COLUMNS > 0)
                take_stage(std::false_type{});
            hand_over(sums);
        }
    }

    template <weight_codes CODES, int UNITS>
    __device__ __forceinline__ void multiply_codes(int warp)
    {
        if (CODES == CODES_FP4 || params.weight.unit_groups == 1)
            multiply_items<weight_format<CODES, true, true, UNITS>>(warp);
        else
            multiply_items<weight_format<CODES, true, false, UNITS>>(warp);
    }

    __device__ __forceinline__ void multiply(int warp)
    {
        if (warp > 0 && warp < params.row_count)
            find_choices(warp);
        if (WORK != work::expert_down && params.norm.kind != NORM_NONE)
            prepare_input();
        else if (params.resident)
            input_landed.wait(0);
        if (WORK == work::dense && !params.tiled)
            multiply_items<weight_format<CODES_NONE, false>>(warp);
        else if (params.weight.codes == CODES_NONE)
            multiply_items<weight_format<CODES_NONE>>(warp);
        else
            with_codes(params.weight.codes, [&](auto codes) {
                constexpr weight_codes CODES = decltype(codes)::value;
                if (has_small_units(CODES) && params.stage_units > CONSUMER_WARPS)
                    multiply_codes<CODES, has_small_units(CODES) ? 2 : 1>(warp);
                else
                    multiply_codes<CODES, 1>(warp);
            });
    }

    /* A finisher's pair of an item, whose sums come on top of `offsets`. */
    __device__ float2 add_up(float2 offsets)
    {
        int pair = min(static_cast<int>(threadIdx.x) - FIRST_FINISHER, params.item_rows * TILE_PAIRS - 1);
        barrier &empty = sums_ring.wait_until_full();
#pragma unroll
        for (int warp = 0; warp < CONSUMER_WARPS; warp++) {
            float2 part = warp_sums(warp)[pair];
            offsets = {offsets.x + part.x, offsets.y + part.y};
        }
        empty.arrive_as_warp();
        sums_ring.advance();
        return offsets;
    }

    __device__ float2 offsets(int row, int column) const
    {
        const epilogue &out = params.out;
        if constexpr (WORK == work::dense)
            return out.offsets(static_cast<size_t>(row) * out.width, column);
        float total = 0;
        int count = out.bias ? params.routing.chosen_count : 0;
        for (const expert_choice *choice = choices + row * count; choice < choices + (row + 1) * count;
             choice++)
            total += choice->weight * out.biases(column, choice->expert).x;
        return {total, 0};
    }

    /* The next kernel waits for this, and code that runs once comes slowly from a busy memory. So the usual
     * end is a few instructions without a branch. */
    __device__ void finish_pair(size_t at, float2 offsets, float factor, bool exists)
    {
        const epilogue &out = params.out;
        bool is_wide = out.output.type == DTYPE_F32;
        auto *floats = reinterpret_cast<float2 *>(static_cast<float *>(out.output.data) + at);
        auto *halves = reinterpret_cast<uint32_t *>(static_cast<T *>(out.output.data) + at);
        float2 total = add_up(offsets);
        total = {total.x * factor, total.y * factor};
        add_if(exists && is_wide && out.accumulate, floats, total);
        store_if(exists && is_wide && !out.accumulate, floats, total);
        store_if(exists && !is_wide, halves, pack<T>(total.x, total.y));
    }

    /* `place` is the input row within the item. */
    __device__ __forceinline__ void finish_outputs(int index, int place)
    {
        const epilogue &out = params.out;
        gemv_item item = find_item(index);
        int row = item.row + place;
        int column = item.tile * params.weight.tile_outputs + threadIdx.x % TILE_PAIRS * (out.gated ? 1 : 2);
        int left = place >= params.item_rows ? 0
                   : is_weigher(index)       ? item.tile * TILE_ROWS + 1 - column
                                             : out.width - column;
        bool has_second = left > 1 && !out.gated;
        float2 total = left > 0 ? offsets(row, column) : float2{};
        if (has_second)
            total.y = offsets(row, column + 1).x;
        float factor = left > 0 ? out.row_factor(row) : 0;
        size_t at = static_cast<size_t>(row) * out.width + column;
        if (out.is_linear()) {
            finish_pair(at, total, factor, left > 0);
            return;
        }
        total = add_up(total);
        if (left > 0)
            out.store(at, out.finish(total.x, total.y, factor));
        if (has_second)
            out.store(at + 1, out.finish(total.y, 0, factor));
    }

    /* Inner rows are weighted, and padded with zeros to whole units. */
    __device__ void finish_inner(int index, int place, float shared_weight)
    {
        const epilogue &out = params.out;
        gemv_item item = find_item(index);
        bool is_shared = item.choice == NO_INDEX;
        int column = item.tile * TILE_PAIRS + threadIdx.x % TILE_PAIRS;
        float factor = is_shared ? shared_weight : choices[item.choice].weight;
        float2 total = add_up(is_shared ? float2{} : out.biases(column, choices[item.choice].expert));
        if (params.weighs_input && !is_shared) {
            total = {total.x * factor, total.y * factor};
            factor = 1;
        }
        bool exists = column < (is_shared ? params.shared_expert.width : out.width);
        if (place == 0)
            out.store(index * TILE_PAIRS + threadIdx.x % TILE_PAIRS,
                      exists ? out.finish(total.x, total.y, factor) : 0);
    }

    __device__ __forceinline__ void finish()
    {
        int place = (threadIdx.x - FIRST_FINISHER) / TILE_PAIRS;
        if constexpr (WORK == work::expert_down)
            routed.wait(0);
        wait_for_earlier_kernels();
        if constexpr (WORK == work::expert_up) {
            const shared_part &common = params.shared_expert;
            float shared_weight = common.scale * (common.logit ? sigmoid(__ldcg(common.logit)) : 1);
            for (int index = blockIdx.x; index < params.item_count; index += gridDim.x) {
                if (index >= common.count)
                    routed.wait(0);
                finish_inner(index, place, shared_weight);
            }
        } else {
            if (WORK == work::dense && params.choices && blockIdx.x == 0)
                for (int i = threadIdx.x - FIRST_FINISHER; i < params.row_count * params.routing.chosen_count;
                     i += WARP)
                    publish_choice(params.choices + i, {NO_INDEX});
            for (int index = blockIdx.x; index < params.item_count; index += gridDim.x)
                finish_outputs(index, place);
        }
    }
};

template <class T, work WORK>
static __global__ void __maxnreg__(72) gemv_kernel(const __grid_constant__ gemv_params params)
{
    extern __shared__ __align__(SWIZZLE_BYTES) char shared[];
    __shared__ ring_barriers barriers[2];
    __shared__ barrier routed;
    __shared__ barrier input_landed;
    __shared__ expert_choice choices[WORK == work::dense ? 1 : GEMV_MAX_ROWS * MAX_CHOSEN_EXPERTS];
    int finishing_warps = ceil_div(params.item_rows * TILE_PAIRS, WARP);
    int copy_arrivals = params.bulk ? 1 : WARP;
    if (threadIdx.x == GEMV_THREADS - WARP) {
        routed.init(params.row_count);
        input_landed.init(copy_arrivals);
    }
    barriers[0].init(params.stage_count, (params.resident ? 1 : 2) * copy_arrivals, CONSUMER_WARPS);
    barriers[1].init(SUM_STAGES, CONSUMER_WARPS, finishing_warps);
    __syncthreads();
    auto *rings =
        static_cast<ring_barriers *>(__cvta_shared_to_generic(kept_in_register(shared_address(barriers))));
    gemv_block<T, WORK> block = {
        params,      {rings[0], params.stage_count}, {rings[1], SUM_STAGES}, shared, choices, routed,
        input_landed};
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
    if (warp < CONSUMER_WARPS) {
        block.multiply(warp);
    } else if (warp == WEIGHT_WARP) {
        block.stream_weight();
    } else if (warp == INPUT_WARP) {
        if (params.norm.kind == NORM_NONE)
            block.stream_input();
    } else if (warp <= INPUT_WARP + finishing_warps) {
        block.finish();
    } else if (threadIdx.x >= GEMV_THREADS) {
        hold_registers();
    } else if constexpr (WORK != work::dense) {
        block.find_choices(0);
    }
    if (!params.bulk)
        asm volatile("cp.async.wait_all;" ::: "memory");
}
