/* The layout of quantised weights and of experts, and how a warp turns it into tensor-core operands. Other
 * weights are row-major, for cuBLAS, unless the device is deterministic.
 *
 * A tile is 16 rows. Lane 4g + c of a warp holds its rows g and g + 8, which are outputs 2g and 2g + 1, or in
 * a gated weight, the gate and the gated row of output g. A tile is a run of units, each of 64 columns if
 * plain and 128 if quantised. A unit is runs of 16 bytes for each lane, in the order of an mma operand, and
 * then words of [group][g][2]: a float32 scale whose lowest byte is the zero, or for FP4, four exponents. */
#pragma once

#include "kernels/cuda/device.cuh"

constexpr int TILE_ROWS = 16;
constexpr int RUN_BYTES = WARP * sizeof(uint4);
constexpr int PIECE_COLUMNS = 32; /* the smallest group */

inline bool is_tiled(const device *dev, const matrix *weight)
{
    return dev->deterministic || weight->quantized.codes != CODES_NONE || weight->expert_count > 0;
}

inline __host__ __device__ int output_width(const matrix &weight)
{
    return weight.gated ? weight.rows / 2 : weight.rows;
}

constexpr __host__ __device__ int unit_columns(weight_codes codes)
{
    return codes == CODES_NONE ? 64 : 128;
}

constexpr __host__ __device__ int unit_runs(weight_codes codes)
{
    return codes == CODES_INT4 || codes == CODES_FP4 ? 2 : 4;
}

struct tile_layout {
    char *data;
    weight_codes codes;
    int unit_groups;
    int unit_bytes;
    int unit_count; /* in a tile */
    int tile_outputs;
    int tile_count; /* in an expert */

    explicit tile_layout(const matrix &weight)
        : data(static_cast<char *>(weight.data)), codes(weight.quantized.codes),
          unit_count(ceil_div(weight.columns, unit_columns(codes))),
          tile_outputs(weight.gated ? TILE_ROWS / 2 : TILE_ROWS),
          tile_count(ceil_div(output_width(weight), tile_outputs))
    {
        int group = codes == CODES_FP4 ? 0 : weight.quantized.group_columns;
        unit_groups = codes == CODES_NONE ? 0 : group == 0 ? 1 : ceil_div(unit_columns(codes), group);
        unit_bytes = unit_runs(codes) * RUN_BYTES + unit_groups * TILE_ROWS * sizeof(uint32_t);
    }

    __host__ __device__ size_t offset(int expert, int tile, int unit) const
    {
        return ((static_cast<size_t>(expert) * tile_count + tile) * unit_count + unit) * unit_bytes;
    }

    /* In a single plain weight without a gate: of an even column and the next. */
    __device__ const uint32_t *pair(int row, int column) const
    {
        int inside = column % unit_columns(CODES_NONE);
        const char *run =
            data + offset(0, row / TILE_ROWS, column / unit_columns(CODES_NONE)) + inside / 16 * RUN_BYTES;
        int lane = row % TILE_ROWS / 2 * 4 + inside % 8 / 2;
        return reinterpret_cast<const uint32_t *>(run) + lane * 4 + inside / 8 % 2 * 2 + row % 2;
    }
};

template <class T>
using pair_of = std::conditional_t<std::is_same_v<T, bf16>, __nv_bfloat162, __half2>;

template <class T>
__device__ inline uint32_t multiply_pairs(uint32_t a, uint32_t b)
{
    pair_of<T> product = __hmul2(reinterpret_cast<pair_of<T> &>(a), reinterpret_cast<pair_of<T> &>(b));
    return reinterpret_cast<uint32_t &>(product);
}

template <class T>
__device__ inline uint32_t subtract_pairs(uint32_t a, uint32_t b)
{
    pair_of<T> difference = __hsub2(reinterpret_cast<pair_of<T> &>(a), reinterpret_cast<pair_of<T> &>(b));
    return reinterpret_cast<uint32_t &>(difference);
}

/* Small floats widen by moving their bits into place and multiplying by the difference of the exponents'
 * biases. */
template <class T>
constexpr int EXPONENT_BITS = std::is_same_v<T, bf16> ? 8 : 5;
template <class T>
constexpr float FP8_REBIAS = std::is_same_v<T, bf16> ? 0x1p120f : 0x1p8f;
template <class T>
constexpr float FP4_REBIAS = std::is_same_v<T, bf16> ? 0x1p126f : 0x1p14f;

/* Bytes 0 and 2, or 1 and 3, over FP8_REBIAS. */
template <class T>
__device__ inline uint32_t shift_fp8(uint32_t bytes, bool odd)
{
    constexpr int SHIFT = 12 - EXPONENT_BITS<T>;
    uint32_t extended; /* by their signs */
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(bytes), "r"(odd ? 0xB391 : 0xA280));
    return extended << SHIFT & (0x80008000 | 0x007F007F << SHIFT);
}

/* `multiplier` is a pair of FP8_REBIAS times their scale. */
template <class T>
__device__ inline uint32_t widen_fp8(uint32_t bytes, bool odd, uint32_t multiplier)
{
    return multiply_pairs<T>(shift_fp8<T>(bytes, odd), multiplier);
}

/* Pair i of a word of 4-bit codes, less their zero. */
template <class T>
__device__ inline uint32_t centre_nibbles(uint32_t codes, int i, uint32_t scale_word)
{
    constexpr uint32_t WHOLE =
        std::is_same_v<T, bf16> ? 0x43004300 : 0x64006400; /* whose lowest bits are worth 1 */
    uint32_t raised;
    asm("lop3.b32 %0, %1, 0x000F000F, %2, 0xEA;" : "=r"(raised) : "r"(codes >> 4 * i), "r"(WHOLE));
    return subtract_pairs<T>(raised, __byte_perm(scale_word, WHOLE, 0x5050));
}

/* Turns one row's share of 32 columns into four pairs. It comes as two words of 8-bit codes, or one of 4-bit.
 */
template <class T, weight_codes CODES>
__device__ inline uint4 decode_piece(uint32_t first, uint32_t second, uint32_t scale_word, int piece)
{
    /* Where it is rounded to 16 bits, the zero in its lowest byte can only tip a tie. */
    float scale = __uint_as_float(CODES == CODES_INT4 ? scale_word : scale_word & ~0xFFu);
    uint32_t pairs[4];
    if constexpr (CODES == CODES_FP8) {
        uint32_t multiplier = pack<T>(scale * FP8_REBIAS<T>, scale * FP8_REBIAS<T>);
        for (int i = 0; i < 4; i++)
            pairs[i] = widen_fp8<T>(i < 2 ? first : second, i % 2, multiplier);
    } else if constexpr (CODES == CODES_INT8) {
        /* A byte in the lowest bits of 2^23 is added to it. The codes are stored less 128. */
        auto as_float = [](uint32_t word, int byte) {
            return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7440 + byte));
        };
        float zero = as_float(scale_word, 0);
        for (int i = 0; i < 4; i++) {
            uint32_t word = (i < 2 ? first : second) ^ 0x80808080;
            pairs[i] =
                pack<T>((as_float(word, i % 2) - zero) * scale, (as_float(word, i % 2 + 2) - zero) * scale);
        }
    } else if constexpr (CODES == CODES_INT4) {
        uint32_t multiplier = pack<T>(scale, scale);
        for (int i = 0; i < 4; i++)
            pairs[i] = multiply_pairs<T>(centre_nibbles<T>(first, i, scale_word), multiplier);
    } else {
        scale = __uint_as_float((scale_word >> 8 * piece & 0xFF) << 23);
        uint32_t multiplier = pack<T>(scale, scale);
        for (int i = 0; i < 4; i++) {
            uint32_t top = first << (12 - 4 * i);
            uint32_t bits = (top & 0x80008000) | (top & 0x70007000) >> (EXPONENT_BITS<T> - 2);
            pairs[i] =
                multiply_pairs<T>(multiply_pairs<T>(bits, pack<T>(FP4_REBIAS<T>, FP4_REBIAS<T>)), multiplier);
        }
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

__device__ inline uint4 read_run(const char *unit, int run)
{
    return reinterpret_cast<const uint4 *>(unit + run * RUN_BYTES)[threadIdx.x % WARP];
}

/* This lane's two rows' words for a group. */
__device__ inline uint2 read_scale_words(const char *unit, weight_codes codes, int group)
{
    return reinterpret_cast<const uint2 *>(unit +
                                           unit_runs(codes) * RUN_BYTES)[group * 8 + threadIdx.x % WARP / 4];
}

/* The operands for 64 columns of a unit in shared memory: its first or its second `half`. */
template <class T, weight_codes CODES>
__device__ inline void decode_operands(const char *unit, unsigned unit_groups, int half, uint4 *operands)
{
#pragma unroll
    for (int i = 0; i < 2; i++) {
        if constexpr (CODES == CODES_NONE) {
            operands[2 * i] = read_run(unit, 2 * i);
            operands[2 * i + 1] = read_run(unit, 2 * i + 1);
        } else {
            int piece = 2 * half + i;
            uint2 scales = read_scale_words(unit, CODES, piece * unit_groups / 4);
            bool shares_run = unit_runs(CODES) == 2;
            uint4 run = read_run(unit, shares_run ? half : piece);
            bool later = shares_run && i == 1;
            uint4 upper = decode_piece<T, CODES>(later ? run.z : run.x, run.z, scales.x, piece);
            uint4 lower = decode_piece<T, CODES>(later ? run.w : run.y, run.w, scales.y, piece);
            operands[2 * i] = {upper.x, lower.x, upper.y, lower.y};
            operands[2 * i + 1] = {upper.z, lower.z, upper.w, lower.w};
        }
    }
}

/* Calls `body` with the quantised codes as a constant. */
template <class Body>
__device__ inline void with_codes(weight_codes codes, Body body)
{
    if (codes == CODES_INT4)
        body(std::integral_constant<weight_codes, CODES_INT4>{});
    else if (codes == CODES_FP8)
        body(std::integral_constant<weight_codes, CODES_FP8>{});
    else if (codes == CODES_FP4)
        body(std::integral_constant<weight_codes, CODES_FP4>{});
    else
        body(std::integral_constant<weight_codes, CODES_INT8>{});
}
