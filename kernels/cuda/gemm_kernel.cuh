/* A tiled weight times many rows. A block multiplies 128 weight rows by up to ROWS input rows, and blocks
 * take such pieces of work in turn. Bound by the tensor cores for large ROWS, and by reading the weight for
 * small.
 *
 * The weight is the first operand, so that it passes through registers, where it may be dequantised, and so
 * that the number of input rows can be small. One warp streams its units through a ring and another the
 * input, unless that must be gathered, which takes four. Eight warps multiply, a tile each: on Hopper as two
 * warpgroups, of which one reads its operands while the other's products run. In a thin block, a warp without
 * a tile repeats the last one and stores nothing, and only one warpgroup multiplies.
 *
 * Large blocks may come in pairs, as clusters: the two take neighbouring weight rows, and each brings half of
 * the input to both. */
#pragma once

#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/gemm_staging.cuh"
#include "kernels/cuda/pipeline.cuh"
#include "kernels/cuda/tensor_map.cuh"
#include "kernels/cuda/wgmma.cuh"

constexpr int GEMM_CONSUMERS = GEMM_WARPS * WARP;
static_assert(GEMM_THREADS == GEMM_CONSUMERS + WARPGROUP);

struct gemm_work {
    row_block rows;
    int block; /* numbers the pair of a row block and a weight block */
    int first_tile;
    int split;
    int first_unit;
    int end_unit;
};

/* T is the type that the tensor cores take. */
template <class T, operands KIND, int ROWS, bool HOPPER>
struct gemm_block {
    static constexpr int PANELS = stage_panels(KIND);
    static constexpr int PANEL_BYTES = ROWS * PANEL_ROW_BYTES;
    static constexpr int UNITS = stage_units(KIND);
    static constexpr int PARTS = ceil_div(UNITS, 2); /* of a stage, whose operands fit the registers */
    static constexpr int STEPS = 4 * PANELS / PARTS;
    static constexpr bool THIN = KIND == operands::thin;
    static constexpr int WARPS = THIN ? MAX_THIN_TILES : GEMM_WARPS; /* that multiply */
    static constexpr bool LARGE = HOPPER && ROWS >= MIN_LARGE_ROWS;
    using sum_type = std::conditional_t<KIND == operands::int8_rows, int, float>;

    const gemm_params &params;
    ring_cursor ring;
    char *shared; /* the stages' inputs, the stages' units, each warpgroup's notes, then its staged rows */

    __device__ int block_tiles() const
    {
        return THIN ? params.block_tiles : GEMM_WARPS;
    }

    /* The blocks that share an input, and this one's place among them. */
    static __device__ int sharers()
    {
        return LARGE ? gridDim.z : 1;
    }

    static __device__ int rank()
    {
        return LARGE ? blockIdx.z : 0;
    }

    static __device__ void meet_sharers()
    {
        if (sharers() == 1)
            return;
        __syncwarp();
        arrive_in_cluster();
        wait_for_cluster();
    }

    static __device__ void release(barrier &empty)
    {
        if constexpr (LARGE)
            empty.arrive_as_warp_in_cluster(sharers());
        else
            empty.arrive_as_warp();
    }

    __device__ uint32_t input_stage() const
    {
        return shared_address(shared) + ring.stage * PANELS * PANEL_BYTES;
    }

    /* The shuffle shows that all lanes agree, so descriptors stay in the uniform registers that products
     * read. */
    __device__ uint32_t input_place() const
    {
        return __shfl_sync(ALL_LANES, panel_place(input_stage()), 0);
    }

    __device__ char *unit_of(int stage, int warp) const
    {
        int tile = THIN ? min(warp, block_tiles() - 1) : warp;
        return shared + params.stage_count * PANELS * PANEL_BYTES +
               (stage * block_tiles() + tile) * UNITS * params.weight.unit_bytes;
    }

    __device__ gemm_work find_work(int index, int row_blocks) const
    {
        int band_blocks = params.group_m * params.weight_blocks;
        gemm_work work = {.block = index / params.split_count, .split = index % params.split_count};
        int band_start = work.block / band_blocks * params.group_m;
        int band_rows = min(params.group_m, row_blocks - band_start);
        int row_index = band_start + work.block % band_blocks % band_rows;
        work.first_tile = (work.block % band_blocks / band_rows * sharers() + rank()) * block_tiles();
        work.block = work.block * sharers() + rank();
        work.rows = {0, row_index * params.row_step,
                     min(params.row_count - row_index * params.row_step, params.row_step)};
        if (params.groups.blocks) {
            int4 stored = __ldcg(reinterpret_cast<const int4 *>(params.groups.blocks + row_index));
            work.rows = {stored.x, stored.y, stored.z};
        }
        work.first_unit = work.split * params.weight.unit_count / params.split_count;
        work.end_unit = (work.split + 1) * params.weight.unit_count / params.split_count;
        return work;
    }

    /* AHEAD reads a piece's rows during the piece before, for the price of some registers. */
    template <bool AHEAD = false, class Body>
    __device__ void for_each_work(Body body) const
    {
        int row_blocks = params.groups.blocks ? __ldcg(params.groups.block_count)
                                              : ceil_div(params.row_count, params.row_step);
        int count = row_blocks * params.weight_blocks * params.split_count;
        gemm_work next = {};
        for (int index = blockIdx.x; index < count; index += gridDim.x) {
            gemm_work work = AHEAD && index >= gridDim.x ? next : find_work(index, row_blocks);
            if (AHEAD && index + gridDim.x < count)
                next = find_work(index + gridDim.x, row_blocks);
            body(work);
        }
    }

    /* One warp. Tiles past the weight's end may hold anything, which reaches only sums that are not stored.
     */
    __device__ void copy_weight(const gemm_work &work, int unit, barrier &full) const
    {
        const tile_layout &weight = params.weight;
        stage_copies copies = {HOPPER, full,
                               work.rows.row_count < params.row_step ? reuse::once : reuse::normal};
        uint32_t stage = shared_address(unit_of(ring.stage, 0));
        if constexpr (HOPPER)
            copies.add_box(stage, &params.weight_map, 2 * unit,
                           work.rows.expert * weight.tile_count + work.first_tile,
                           block_tiles() * UNITS * weight.unit_bytes);
        else
            copies.add<GEMM_WARPS>(
                stage, weight.unit_bytes,
                weight.data + weight.offset(work.rows.expert, work.first_tile, unit), weight.offset(0, 1, 0),
                min(block_tiles(), weight.tile_count - work.first_tile), weight.unit_bytes);
        copies.arrive();
    }

    __device__ void stream_weight(const gemm_work &work)
    {
        for (int unit = work.first_unit; unit < work.end_unit; unit += UNITS, ring.advance())
            copy_weight(work, unit, ring.wait_until_empty());
    }

    /* One thread. */
    __device__ void stream_mapped_input(const gemm_work &work)
    {
        constexpr int BOX_ROWS = map_box_rows(ROWS);
        int boxes = ceil_div(work.rows.row_count, BOX_ROWS);
        for (int unit = work.first_unit; unit < work.end_unit; unit += UNITS, ring.advance()) {
            barrier &full = ring.wait_until_empty();
            full.arrive_expecting(PANELS * boxes * BOX_ROWS * PANEL_ROW_BYTES);
            for (int panel = 0; panel < PANELS; panel++)
                for (int box = rank(); box < boxes; box += sharers())
                    copy_box_to_cluster(input_stage() + panel * PANEL_BYTES +
                                            box * BOX_ROWS * PANEL_ROW_BYTES,
                                        &params.input_map,
                                        (unit * (PANELS / UNITS) + panel) * PANEL_ROW_BYTES / MAP_WORD_BYTES,
                                        work.rows.first_row + box * BOX_ROWS, full, sharers());
        }
    }

    /* The whole warpgroup. Rows past the block's end hold anything, which reaches only sums that are not
     * stored. */
    __device__ void gather(const gemm_work &work, bool copies_weight)
    {
        constexpr int PASS_ROWS = WARPGROUP / 8;
        constexpr int PASSES = ROWS / PASS_ROWS;
        int first = threadIdx.x % WARPGROUP / 8;
        int chunk = threadIdx.x % 8;
        uint32_t rows[PASSES];
#pragma unroll
        for (int i = 0; i < PASSES; i++) {
            rows[i] = work.rows.first_row + min(first + i * PASS_ROWS, work.rows.row_count - 1);
            if (params.groups.input_rows)
                rows[i] = __ldcg(params.groups.input_rows + rows[i]);
        }
        for (int unit = work.first_unit; unit < work.end_unit; unit++, ring.advance()) {
            barrier &full = ring.wait_until_empty();
            if (copies_weight)
                copy_weight(work, unit, full);
#pragma unroll
            for (int panel = 0; panel < PANELS; panel++) {
                int at = (unit * PANELS + panel) * PANEL_ROW_BYTES + chunk * 16;
                bool valid = at < params.input.row_bytes;
                const char *column = static_cast<const char *>(params.input.data) + at;
                /* Each copy waits for the one before to have read its address. A stride that varies keeps the
                 * next address to one instruction, which is just enough to feed the tensor cores. */
                uint32_t stride = kept_in_register(valid ? params.input.row_bytes : 0);
                asm volatile("" : "+l"(column));
#pragma unroll
                for (int i = 0; i < PASSES; i++) {
                    if (i > 0 && i % 4 == 0 && i * PASS_ROWS >= work.rows.row_count)
                        break;
                    copy_async(input_stage() + panel * PANEL_BYTES + panel_offset(first, chunk) +
                                   i * PASS_ROWS * PANEL_ROW_BYTES,
                               column + static_cast<size_t>(rows[i] = kept_in_register(rows[i])) * stride,
                               valid);
                }
            }
            full.arrive_after_copies();
        }
    }

    __device__ void produce()
    {
        int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);
        bool copies_weight = warp == GEMM_WARPS;
        if (!copies_weight || !params.mapped || params.groups.blocks)
            wait_for_earlier_kernels();
        if (!THIN && !params.mapped)
            for_each_work([&](const gemm_work &work) { gather(work, copies_weight); });
        else if (copies_weight)
            for_each_work([&](const gemm_work &work) { stream_weight(work); });
        else if (warp == GEMM_WARPS + 1 && is_elected())
            for_each_work([&](const gemm_work &work) { stream_mapped_input(work); });
        if (copies_weight)
            let_next_kernel_start();
        asm volatile("cp.async.wait_all;" ::: "memory");
    }

    __device__ void read_half(const char *unit, int half, uint4 *weights) const
    {
        if constexpr (KIND == operands::decoded) {
            with_codes(params.weight.codes, [&](auto codes) {
                decode_operands<T, decltype(codes)::value>(unit, params.weight.unit_groups, half, weights);
            });
        } else {
#pragma unroll
            for (int step = 0; step < STEPS / 2; step++)
                weights[step] = read_run(unit, half * STEPS / 2 + step);
        }
    }

    __device__ void read_operands(const char *unit, uint4 (&weights)[STEPS]) const
    {
        if constexpr (KIND == operands::decoded) {
            with_codes(params.weight.codes, [&](auto codes) {
                decode_operands<T, decltype(codes)::value>(unit, params.weight.unit_groups, 0, weights);
                decode_operands<T, decltype(codes)::value>(unit, params.weight.unit_groups, 1, weights + 4);
            });
        } else {
            read_half(unit, 0, weights);
            read_half(unit, 1, weights + STEPS / 2);
        }
    }

    /* From the place of a stage's input. */
    static constexpr __device__ int step_offset(int step)
    {
        return (step / 4 * PANEL_BYTES + step % 4 * 32) / 16;
    }

    static constexpr __device__ int width_after(int width)
    {
        return LARGE ? next_width(KIND, ROWS, width) : ROWS;
    }

    template <int START, int TILES>
    static __device__ void multiply_pieces(sum_type (&sums)[TILES][4], uint4 weights, uint32_t input,
                                           bool adds)
    {
        constexpr int END = ROWS <= 256 ? TILES * 8 : width_after(START); /* of one instruction */
        wgmma<T>(reinterpret_cast<sum_type(&)[(END - START) / 8][4]>(sums[START / 8]), weights,
                 panel_descriptor(input + START * PANEL_ROW_BYTES / 16), adds);
        if constexpr (END < TILES * 8)
            multiply_pieces<END>(sums, weights, input, adds);
    }

    template <int TILES>
    __device__ void multiply_stage(uint4 (&weights)[STEPS], sum_type (&sums)[TILES][4], int part,
                                   bool adds) const
    {
        if constexpr (HOPPER) {
            uint32_t input = input_place() + part * (PANELS / PARTS) * PANEL_BYTES / 16;
            pin_registers(weights);
            pin_registers(sums);
            wgmma_begin();
#pragma unroll
            for (int step = 0; step < STEPS; step++)
                multiply_pieces<0>(sums, weights[step], input + step_offset(step), adds || step > 0);
            wgmma_commit();
            wgmma_wait<0>();
            pin_registers(sums);
        } else {
            int lane = threadIdx.x % WARP;
#pragma unroll
            for (int step = 0; step < STEPS; step += 2) {
#pragma unroll
                for (int i = 0; i < TILES; i++) {
                    uint4 values =
                        load_matrices<false>(input_stage() + step / 4 * PANEL_BYTES +
                                             panel_offset(i * 8 + lane % 8, step % 4 * 2 + lane / 8));
                    mma<T>(sums[i], weights[step], values.x, values.y);
                    mma<T>(sums[i], weights[step + 1], values.z, values.w);
                }
            }
        }
    }

    template <int HALF, int TILES>
    __device__ void start_half(const char *unit, uint32_t input, uint4 (&weights)[STEPS / 2],
                               sum_type (&sums)[TILES][4]) const
    {
        read_half(unit, HALF, weights);
        pin_registers(weights);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < STEPS / 2; i++)
            multiply_pieces<0>(sums, weights[i], input + step_offset(HALF * STEPS / 2 + i), true);
        wgmma_commit();
        wgmma_wait<1>();
    }

    /* Half a stage is always queued while the operands of the next half are read, so the tensor cores never
     * drain. */
    template <int TILES>
    __device__ void multiply_without_gaps(const gemm_work &work, sum_type (&sums)[TILES][4], float2 &scales)
    {
        uint4 early[STEPS / 2];
        uint4 late[STEPS / 2];
        int earlier_stage = 0;
        pin_registers(sums);
        for (int i = work.first_unit; i < work.end_unit; i++, ring.advance()) {
            ring.wait_until_full();
            const char *unit = unit_of(ring.stage, threadIdx.x / WARP);
            uint32_t input = input_place();
            start_half<0>(unit, input, early, sums);
            if (i > work.first_unit)
                release(ring.barriers.empty[earlier_stage]);
            earlier_stage = ring.stage;
            scales = read_scales(unit);
            start_half<1>(unit, input, late, sums);
        }
        wgmma_wait<0>();
        pin_registers(sums);
        release(ring.barriers.empty[earlier_stage]);
    }

    static __device__ float2 read_scales(const char *unit)
    {
        if constexpr (KIND == operands::plain || KIND == operands::thin || KIND == operands::decoded) {
            return {1, 1};
        } else {
            uint2 words = read_scale_words(unit, CODES_FP8, 0);
            return {__uint_as_float(words.x & ~0xFFu), __uint_as_float(words.y & ~0xFFu)};
        }
    }

    /* Returns the scales that the sums of the lane's two weight rows still lack. */
    template <int TILES>
    __device__ float2 multiply(const gemm_work &work, float (&totals)[TILES][4])
    {
        constexpr bool GROUPS = KIND == operands::fp8_groups;
        sum_type sums[TILES][4] = {};
        constexpr bool GAPLESS =
            KIND == operands::decoded ? HOPPER && ROWS > MAX_SHARING_ROWS : LARGE && !GROUPS;
        float2 scales = {1, 1};
        if constexpr (GAPLESS)
            multiply_without_gaps(work, sums, scales);
        for (int i = work.first_unit; !GAPLESS && i < work.end_unit; i += UNITS, ring.advance()) {
            barrier &empty = ring.wait_until_full();
            const char *unit = unit_of(ring.stage, threadIdx.x / WARP);
            scales = read_scales(unit);
#pragma unroll
            for (int part = 0; part < PARTS; part++) {
                uint4 weights[STEPS];
                read_operands(unit + part * STEPS * RUN_BYTES, weights);
                multiply_stage(weights, sums, part, !GROUPS);
            }
            release(empty);
#pragma unroll
            for (int j = 0; GROUPS && j < TILES * 4; j++)
                totals[j / 4][j % 4] += sums[j / 4][j % 4] * (j % 4 < 2 ? scales.x : scales.y);
        }
#pragma unroll
        for (int j = 0; !GROUPS && j < TILES * 4; j++)
            totals[j / 4][j % 4] = sums[j / 4][j % 4];
        return GROUPS ? float2{1, 1} : scales;
    }

    template <int WIDTH>
    __device__ float2 multiply_narrowest(const gemm_work &work, float (&totals)[ROWS / 8][4])
    {
        if constexpr (WIDTH < ROWS) {
            if (work.rows.row_count <= WIDTH)
                return multiply(work, reinterpret_cast<float(&)[WIDTH / 8][4]>(totals));
            return multiply_narrowest<width_after(WIDTH)>(work, totals);
        } else {
            return multiply(work, totals);
        }
    }

    template <bool STAGES>
    __device__ void consume(const gemm_work &work, row_note *notes)
    {
        constexpr int NOTES = ceil_div(ROWS, WARPGROUP);
        float input_scales[NOTES];
        float factors[NOTES];
        int output_rows[NOTES];
#pragma unroll
        for (int i = 0; i < NOTES; i++) {
            const row_groups &groups = params.groups;
            int row = work.rows.first_row +
                      min(i * WARPGROUP + static_cast<int>(threadIdx.x % WARPGROUP), work.rows.row_count - 1);
            input_scales[i] = params.input.scales
                                  ? __ldcg(params.input.scales +
                                           (groups.input_rows ? __ldcg(groups.input_rows + row) : row))
                                  : 1;
            factors[i] = params.out.row_scales ? __ldcg(params.out.row_scales + row) : 1;
            output_rows[i] = groups.output_rows ? __ldcg(groups.output_rows + row) : row;
        }
        float totals[ROWS / 8][4] = {};
        float2 scales = multiply_narrowest<width_after(0)>(work, totals);
#pragma unroll
        for (int i = 0; params.groups.scales_sums && i < NOTES; i++) {
            input_scales[i] *= factors[i];
            factors[i] = 1;
        }
        sync_warpgroup(); /* the notes of the block before have been read */
#pragma unroll
        for (int i = 0; i < NOTES; i++)
            if (int row = i * WARPGROUP + threadIdx.x % WARPGROUP; row < ROWS)
                notes[row] = {input_scales[i], factors[i] * params.out.scale,
                              static_cast<size_t>(output_rows[i]) * params.out.width};
        sync_warpgroup();
        if (THIN && threadIdx.x / WARP >= block_tiles())
            return;
        if constexpr (STAGES) {
            int group = threadIdx.x / WARPGROUP;
            int tile = work.first_tile + group * WARPGROUP / WARP;
            staged_rows &staged = reinterpret_cast<staged_rows *>(notes + (2 - group) * ROWS)[group];
            if (params.out.gated)
                write_staged<staged_end::gated>(params.out, work.rows.row_count, tile, notes, scales, totals,
                                                staged);
            else if (params.out.accumulate)
                write_staged<staged_end::added>(params.out, work.rows.row_count, tile, notes, scales, totals,
                                                staged);
            else
                write_staged<staged_end::plain>(params.out, work.rows.row_count, tile, notes, scales, totals,
                                                staged);
        } else if (params.split_count == 1 || merge_splits(params, work.block, work.split, totals)) {
            write_output(params.out, work.rows, work.first_tile + threadIdx.x / WARP, notes, scales, totals);
        }
    }

    __device__ void consume_all()
    {
        wait_for_earlier_kernels();
        row_note *notes =
            reinterpret_cast<row_note *>(unit_of(params.stage_count, 0)) + threadIdx.x / WARPGROUP * ROWS;
        /* In a loop of its own, where the warps never part, the ring's state stays in uniform registers. */
        if (LARGE && params.split_count == 1 && can_stage(params.out))
            for_each_work<true>([&](const gemm_work &work) { consume<LARGE>(work, notes); });
        else
            for_each_work<(HOPPER && ROWS >= 64)>(
                [&](const gemm_work &work) { consume<false>(work, notes); });
    }
};

/* How many threads a multiprocessor's registers must suffice for: two blocks' if they share it, and a spare
 * warpgroup too unless the weights need decoding. */
constexpr int resident_threads(operands kind, int rows)
{
    if (rows > MAX_SHARING_ROWS)
        return GEMM_THREADS;
    return 2 * GEMM_THREADS + (kind == operands::decoded ? 0 : WARPGROUP);
}

template <class T, operands KIND, int ROWS, bool HOPPER>
__global__ void __launch_bounds__(resident_threads(KIND, ROWS), 1)
    gemm_kernel(const __grid_constant__ gemm_params params)
{
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
    if constexpr (!HOPPER)
#endif
    {
        constexpr bool SHIFTS_REGISTERS = HOPPER && ROWS >= MIN_LARGE_ROWS;
        extern __shared__ __align__(SWIZZLE_BYTES) char shared[];
        __shared__ ring_barriers barriers;
        using block_type = gemm_block<T, KIND, ROWS, HOPPER>;
        barriers.init(params.stage_count, (HOPPER ? 1 : WARP) + (params.mapped ? 1 : WARPGROUP),
                      block_type::WARPS * block_type::sharers());
        __syncthreads();
        block_type::meet_sharers();
        block_type block = {params, {barriers, params.stage_count}, shared};
        if (warpgroup_index() == GEMM_CONSUMERS / WARPGROUP) {
            if constexpr (SHIFTS_REGISTERS)
                give_up_registers<56>();
            block.produce();
        } else if (ROWS <= MAX_SHARING_ROWS && warpgroup_index() * WARPGROUP >= block_type::WARPS * WARP) {
            hold_registers();
        } else {
            if constexpr (SHIFTS_REGISTERS)
                take_registers<224>();
            block.consume_all();
        }
        block_type::meet_sharers(); /* which may still be arriving at its barriers */
    }
}

template <class T, operands KIND, bool HOPPER, int... CHOICES>
gemm_kernel_pointer find_gemm(int block_rows)
{
    gemm_kernel_pointer found = nullptr;
    ((found = block_rows == CHOICES ? gemm_kernel<T, KIND, CHOICES, HOPPER> : found), ...);
    return found;
}
