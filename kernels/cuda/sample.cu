/* Chooses tokens without sorting: one block for each row, bound by its passes over the logits.
 *
 * A greedy row takes one pass. Top-k and top-p find their thresholds by radix selection on a fixed-point
 * distance from the best logit; once few candidates are left, they move to shared memory. The draw is a race
 * in which each token's time is an exponential variate over its probability. In a small batch on Hopper, a
 * choice among all of a row's tokens is made in heats, by a cluster of blocks. */
#include "base/hash.h"
#include "kernels/cuda/cluster.cuh"
#include "kernels/cuda/entries.cuh"

constexpr int THREADS = 1024;
constexpr int WARPS = THREADS / WARP;
constexpr int BUCKETS = 2 * THREADS;
constexpr int MAX_LISTED = 4096;
constexpr int HEATS = 8;
/* In nats. A token further than this from the best one is never drawn. */
constexpr float MAX_DISTANCE = 31.999f;
constexpr float KEYS_PER_NAT = 1 << 27;
constexpr float ALL_MASS = 1u << 31;

/* A value and its token in one word that orders by value, and then by the lower token. */
using ranked = unsigned long long;
constexpr ranked NOTHING = 0;
constexpr ranked BROKEN = ~NOTHING; /* a logit is NaN or +inf */

static __device__ ranked rank_of(float value, int token)
{
    uint32_t bits = __float_as_uint(value + 0.0f);
    return static_cast<ranked>(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | ~static_cast<uint32_t>(token);
}

static __device__ int token_of(ranked entry)
{
    return entry == NOTHING ? NO_INDEX : static_cast<int>(~static_cast<uint32_t>(entry));
}

static __device__ float value_of(ranked entry)
{
    uint32_t bits = entry >> 32;
    return entry == NOTHING ? -INFINITY : __uint_as_float(bits >> 31 ? bits & 0x7FFFFFFF : ~bits);
}

/* Gives `warp_value`, the same in all of a warp's lanes, for warp i in lane i of every warp. */
template <class V>
static __device__ V exchange_warps(V warp_value)
{
    __shared__ V values[WARPS];
    if (threadIdx.x % WARP == 0)
        values[threadIdx.x / WARP] = warp_value;
    __syncthreads();
    V value = values[threadIdx.x % WARP];
    __syncthreads();
    return value;
}

template <class V>
static __device__ V block_sum(V value)
{
    return lanes_sum(exchange_warps(lanes_sum(value)));
}

static __device__ ranked block_best(ranked entry)
{
    return lanes_max(exchange_warps(lanes_max(entry)));
}

/* Calls visit(token, logit) for this thread's share of the row, in rising order of tokens. The shares do not
 * depend on where the row lies, so nor do sums over them. */
template <class Visit>
static __device__ void scan(const float *logits, int count, Visit visit)
{
    constexpr int LOADS = 4;
    int vector_end = count / 4 * 4;
    bool aligned = reinterpret_cast<uintptr_t>(logits) % sizeof(float4) == 0;
    auto read = [=](const float *at) {
        return aligned ? load4(at) : float4{__ldcg(at), __ldcg(at + 1), __ldcg(at + 2), __ldcg(at + 3)};
    };
    for (int first = threadIdx.x * 4; first < vector_end; first += LOADS * THREADS * 4) {
        float4 values[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * THREADS * 4 < vector_end)
                values[i] = read(logits + first + i * THREADS * 4);
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            int token = first + i * THREADS * 4;
            if (token < vector_end) {
                visit(token, values[i].x);
                visit(token + 1, values[i].y);
                visit(token + 2, values[i].z);
                visit(token + 3, values[i].w);
            }
        }
    }
    if (int token = vector_end + threadIdx.x; token < count)
        visit(token, __ldcg(logits + token));
}

struct row_state {
    sample_row row;
    float *logits;
    int count;
    const uint32_t *mask; /* in shared memory, or null */

    template <class Visit>
    __device__ void scan_allowed(Visit visit) const
    {
        if (mask)
            scan(logits, count, [&](int token, float logit) {
                visit(token, mask[token / 32] >> token % 32 & 1 ? logit : -INFINITY);
            });
        else
            scan(logits, count, visit);
    }
};

/* Finds a thread's best logit. `broken` notes a NaN or an infinity above. */
struct best_finder {
    float value = -INFINITY;
    int token = NO_INDEX;
    bool broken = false;

    __device__ void add(int at, float logit)
    {
        broken |= !(logit < INFINITY);
        if (logit > value) {
            value = logit;
            token = at;
        }
    }

    __device__ ranked best() const
    {
        return token == NO_INDEX ? NOTHING : rank_of(value, token);
    }
};

/* ---- Edits ---- */

static __device__ float edited(const sample_row &row, float logit, float bias, bool in_prompt,
                               int output_count)
{
    logit += bias;
    if (in_prompt || output_count > 0)
        logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
    return output_count > 0 ? logit - row.frequency_penalty * output_count - row.presence_penalty : logit;
}

/* Changes the logits in place, and can change them back. */
struct row_editor {
    const row_state &state;
    logit_edit *edits;
    int pending = NO_INDEX; /* the pending token, if no edit lists it */
    float pending_logit = 0;

    __device__ void apply(const int32_t *last_tokens)
    {
        const sample_row &row = state.row;
        pending = row.has_pending ? __ldcg(last_tokens + row.slot) : NO_INDEX;
        bool listed = false;
        for (int i = threadIdx.x; i < row.edit_count; i += THREADS) {
            logit_edit edit = edits[i];
            float logit = __ldcg(state.logits + edit.token);
            listed |= edit.token == pending;
            if (row.logprob_count != NO_INDEX)
                edits[i].scratch = logit;
            state.logits[edit.token] =
                edited(row, logit, edit.bias, edit.in_prompt, edit.output_count + (edit.token == pending));
        }
        if (__syncthreads_or(listed) || threadIdx.x != 0)
            pending = NO_INDEX;
        if (pending != NO_INDEX) {
            pending_logit = __ldcg(state.logits + pending);
            state.logits[pending] = edited(row, pending_logit, 0, false, 1);
        }
        __syncthreads();
    }

    __device__ void undo() const
    {
        for (int i = threadIdx.x; i < state.row.edit_count; i += THREADS)
            state.logits[edits[i].token] = edits[i].scratch;
        if (pending != NO_INDEX)
            state.logits[pending] = pending_logit;
        __syncthreads();
    }
};

/* ---- Drawing ---- */

struct selection_memory {
    uint32_t histogram[BUCKETS];
    uint2 listed[MAX_LISTED]; /* token, key */
    int listed_count;
    uint32_t found_bucket;
    uint32_t found_before;
    int pace; /* the bits of a speed that some token has reached */
};

/* The tokens that may still be drawn: those whose key is at most `last_key`. */
struct candidates {
    const row_state &state;
    selection_memory &memory;
    float best;
    uint32_t last_key;
    bool listed = false;

    static __device__ float weight_of(uint32_t key)
    {
        return fast_exp2(key * (-LOG2_E / KEYS_PER_NAT));
    }

    /* Calls visit(token, key). */
    template <class Visit>
    __device__ void for_each(Visit visit) const
    {
        if (listed) {
            for (int i = threadIdx.x; i < memory.listed_count; i += THREADS)
                if (memory.listed[i].y <= last_key)
                    visit(memory.listed[i].x, memory.listed[i].y);
            return;
        }
        float keys_per_logit = KEYS_PER_NAT / state.row.temperature;
        state.scan_allowed([&](int token, float logit) {
            /* The conversion saturates, which puts a forbidden token past any last key. */
            uint32_t key = logit == best ? 0 : __float2uint_ru((best - logit) * keys_per_logit);
            if (key <= last_key)
                visit(token, key);
        });
    }

    __device__ void list_if_few()
    {
        if (listed)
            return;
        if (threadIdx.x == 0)
            memory.listed_count = 0;
        __syncthreads();
        for_each([&](int token, uint32_t key) {
            int index = atomicAdd(&memory.listed_count, 1);
            if (index < MAX_LISTED)
                memory.listed[index] = {static_cast<uint32_t>(token), key};
        });
        __syncthreads();
        listed = memory.listed_count <= MAX_LISTED;
        __syncthreads();
    }

    /* Finds the bucket in which the running sum reaches `target`. False if it never does. */
    __device__ bool find_bucket(uint32_t target) const
    {
        int lane = threadIdx.x % WARP;
        uint32_t first = memory.histogram[2 * threadIdx.x];
        uint32_t both = first + memory.histogram[2 * threadIdx.x + 1];
        uint32_t through = both;
        for (int distance = 1; distance < WARP; distance *= 2) {
            uint32_t other = __shfl_up_sync(ALL_LANES, through, distance);
            through += lane >= distance ? other : 0;
        }
        uint32_t warp_total = exchange_warps(__shfl_sync(ALL_LANES, through, WARP - 1));
        through += lanes_sum(lane < threadIdx.x / WARP ? warp_total : 0);
        uint32_t before = through - both;
        bool found = before < target && target <= through;
        if (found) {
            bool in_second = before + first < target;
            memory.found_bucket = 2 * threadIdx.x + in_second;
            memory.found_before = before + (in_second ? first : 0);
        }
        return __syncthreads_or(found);
    }

    /* Keeps the best candidates until their amounts add up to `target`, and those that tie with the last. */
    template <class Amount>
    __device__ void keep_until(uint32_t target, Amount amount)
    {
        uint32_t low = 0; /* the threshold is among the keys from here to last_key */
        for (int shift = 21;; shift = max(shift - 11, 0)) {
            memory.histogram[2 * threadIdx.x] = memory.histogram[2 * threadIdx.x + 1] = 0;
            __syncthreads();
            for_each([&](int, uint32_t key) {
                uint32_t added = key >= low ? amount(key) : 0;
                if (added != 0)
                    atomicAdd(&memory.histogram[(key - low) >> shift], added);
            });
            __syncthreads();
            if (!find_bucket(target))
                return;
            low += memory.found_bucket << shift;
            target -= memory.found_before;
            last_key = min(last_key, low + ((1u << shift) - 1));
            if (shift == 0)
                return;
            list_if_few();
        }
    }
};

/* Uniform in (0, 1), with full precision near 0, where races are won. */
static __device__ float token_uniform(uint64_t seed, uint32_t token)
{
    uint32_t bits = (token ^ static_cast<uint32_t>(seed)) * 0x9E3779B1u;
    bits = ((bits ^ bits >> 16) + static_cast<uint32_t>(seed >> 32)) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return __uint2float_rz((bits ^ bits >> 16) | 1) * 0x1p-32f;
}

/* The fastest of the tokens, whose first has the id `first_token`. */
static __device__ ranked race(const row_state &state, selection_memory &memory, float best, int first_token)
{
    const sample_row &row = state.row;
    float reach = row.min_p > 0 ? fminf(-logf(row.min_p), MAX_DISTANCE) : MAX_DISTANCE;
    candidates kept = {state, memory, best, __float2uint_rn(reach * KEYS_PER_NAT)};
    if (row.top_k > 0)
        kept.keep_until(row.top_k, [](uint32_t) { return 1u; });
    if (row.top_p < 1) {
        /* Sums of integers do not depend on the order of the list. */
        unsigned long long total = 0;
        kept.for_each(
            [&](int, uint32_t key) { total += __float2uint_rn(candidates::weight_of(key) * ALL_MASS); });
        float unit = ALL_MASS * (ALL_MASS / block_sum(total));
        kept.keep_until(max(__float2uint_ru(row.top_p * ALL_MASS), 1u),
                        [=](uint32_t key) { return __float2uint_rn(candidates::weight_of(key) * unit); });
    }
    uint64_t seed = hash_mix(row.seed, 0);
    ranked winner = NOTHING;
    /* A time is at least its uniform, so few tokens have to be timed. The margin keeps the winner the same
     * whichever thread is first to raise the pace. */
    constexpr float MARGIN = 0.999f;
    kept.for_each([&](int token, uint32_t key) {
        float weight = candidates::weight_of(key);
        float uniform = token_uniform(seed, first_token + token);
        if (weight >= __int_as_float(*static_cast<volatile int *>(&memory.pace)) * uniform) {
            float speed = __fdividef(weight, -log1pf(-uniform));
            winner = max(winner, rank_of(speed, first_token + token));
            atomicMax(&memory.pace, __float_as_int(MARGIN * speed));
        }
    });
    return block_best(winner);
}

/* The same for the best logit. */
static __device__ ranked find_best(const row_state &state, selection_memory &memory, int first_token)
{
    best_finder finder;
    if (threadIdx.x == 0)
        memory.pace = 0;
    state.scan_allowed([&](int token, float logit) { finder.add(first_token + token, logit); });
    return block_best(finder.broken ? BROKEN : finder.best());
}

/* Every block of a row's cluster calls it, once in each round. */
static __device__ ranked best_of_heats(ranked entry, int round)
{
    __shared__ ranked entries[2][HEATS];
    if (threadIdx.x < HEATS)
        store_in_block(threadIdx.x, &entries[round][blockIdx.z], entry);
    arrive_in_cluster();
    wait_for_cluster();
    return lanes_max<HEATS>(entries[round][threadIdx.x % HEATS]);
}

static __device__ int choose(row_state state, selection_memory &memory, bool in_heats)
{
    int first_token = 0;
    if (in_heats) {
        int size = round_up(ceil_div(state.count, HEATS), 4);
        first_token = min(static_cast<int>(blockIdx.z) * size, state.count);
        state.logits += first_token;
        state.count = min(state.count - first_token, size);
    }
    ranked winner = find_best(state, memory, first_token);
    if (in_heats)
        winner = best_of_heats(winner, 0);
    if (winner == BROKEN)
        return NO_INDEX;
    if (winner == NOTHING || state.row.temperature == 0)
        return token_of(winner);
    winner = race(state, memory, value_of(winner), first_token);
    return token_of(in_heats ? best_of_heats(winner, 1) : winner);
}

/* ---- Log-probabilities ---- */

static __device__ bool is_broken(const float *logits, int count)
{
    best_finder finder;
    scan(logits, count, [&](int token, float logit) { finder.add(token, logit); });
    return __syncthreads_or(finder.broken);
}

/* Each round takes the best that is left, and only the thread that held it looks through its share again. */
static __device__ void report(const row_state &state, int logit_count, int token, sample_result *result)
{
    float chosen = __ldcg(state.logits + token);
    best_finder finder;
    float highest = -INFINITY;
    int likelier = 0;
    scan(state.logits, logit_count, [&](int at, float logit) {
        highest = fmaxf(highest, logit);
        if (at < state.count) {
            finder.add(at, logit);
            likelier += logit > chosen;
        }
    });
    highest = value_of(block_best(rank_of(highest, 0)));
    likelier = block_sum(likelier);
    float total = 0;
    scan(state.logits, logit_count,
         [&](int, float logit) { total += fast_exp2((logit - highest) * LOG2_E); });
    float log_total = highest + logf(block_sum(total));
    if (threadIdx.x == 0) {
        result->logprob = chosen - log_total;
        result->rank = likelier + 1;
    }
    ranked own = finder.best();
    for (int i = 0; i < state.row.logprob_count; i++) {
        ranked best = block_best(own);
        if (threadIdx.x == 0) {
            result->top_tokens[i] = token_of(best);
            result->top_logprobs[i] = value_of(best) - log_total;
        }
        if (own != best || best == NOTHING || i + 1 == state.row.logprob_count)
            continue;
        own = NOTHING;
        scan(state.logits, logit_count, [&](int at, float logit) {
            ranked entry = rank_of(logit, at);
            own = entry < best && at < state.count ? max(own, entry) : own;
        });
    }
}

static __global__ void __launch_bounds__(THREADS) sample_kernel(const __grid_constant__ sample_args args)
{
    extern __shared__ uint32_t mask[];
    __shared__ selection_memory memory;
    __shared__ sample_row shared_row;
    /* The rows are in host memory, so one warp reads them for all. */
    if (threadIdx.x < sizeof(sample_row) / sizeof(uint32_t))
        reinterpret_cast<uint32_t *>(&shared_row)[threadIdx.x] =
            reinterpret_cast<const uint32_t *>(args.rows + blockIdx.x)[threadIdx.x];
    __syncthreads();
    row_state state = {shared_row, args.logits + static_cast<size_t>(blockIdx.x) * args.logit_count,
                       args.vocabulary_size};
    const sample_row &row = state.row;
    bool penalised = row.repetition_penalty != 1 || row.frequency_penalty != 0 || row.presence_penalty != 0;
    bool edits = row.edit_count > 0 || (row.has_pending && penalised);
    bool takes_all = row.temperature == 0 || (row.top_k <= 0 && row.top_p >= 1);
    bool in_heats =
        gridDim.z > 1 && row.given_token == NO_INDEX && !edits && row.mask_index == NO_INDEX && takes_all;
    if (!in_heats && blockIdx.z > 0)
        return;
    if (in_heats) {
        arrive_in_cluster();
        wait_for_cluster();
    }
    if (row.mask_index != NO_INDEX) {
        int words = ceil_div(args.vocabulary_size, 32);
#pragma unroll 4
        for (int i = threadIdx.x; i < words; i += THREADS)
            mask[i] = args.masks[static_cast<size_t>(row.mask_index) * words + i];
        state.mask = mask;
        __syncthreads();
    }
    wait_for_earlier_kernels();

    int token = row.given_token;
    bool reports = row.logprob_count != NO_INDEX;
    /* Choosing sees a broken logit by itself, unless that is hidden from it. */
    if ((token != NO_INDEX || state.mask || reports) &&
        is_broken(state.logits, reports ? args.logit_count : state.count)) {
        token = NO_INDEX;
    } else if (token == NO_INDEX) {
        row_editor editor = {state, args.edits + row.edit_start};
        if (edits)
            editor.apply(args.last_tokens);
        token = choose(state, memory, in_heats);
        if (edits && reports)
            editor.undo();
    }
    if (blockIdx.z > 0)
        return;
    sample_result *result = args.results + blockIdx.x;
    if (threadIdx.x == 0) {
        result->token = token;
        if (row.slot != NO_INDEX)
            args.last_tokens[row.slot] = max(token, 0);
    }
    if (reports && token != NO_INDEX)
        report(state, args.logit_count, token, result);
}

void cuda_sample(device *dev, const sample_args *args)
{
    size_t mask_bytes = ceil_div(args->vocabulary_size, 32) * sizeof(uint32_t);
    bool has_heats = dev->hopper && args->row_count * HEATS <= dev->properties.multiProcessorCount / 2;
    launch(dev, sample_kernel,
           {.grid = dim3(args->row_count, 1, has_heats ? HEATS : 1),
            .threads = THREADS,
            .shared_bytes = mask_bytes,
            .clusters = has_heats},
           *args);
    /* The kernels that follow may read the step's tokens and cache without waiting. */
    dev->may_overlap = false;
}
