/* What a weight is for, whatever a checkpoint calls it. */
#ifndef STOKER_ENGINE_MODEL_ROLE_H
#define STOKER_ENGINE_MODEL_ROLE_H

#include <stdint.h>

typedef enum {
    ROLE_NONE,
    ROLE_EMBEDDING,
    ROLE_POSITIONS,
    ROLE_SEGMENTS,
    ROLE_EMBEDDING_NORM,
    ROLE_FINAL_NORM,
    ROLE_HEAD,
    ROLE_ATTENTION_NORM,
    ROLE_QUERY,
    ROLE_KEY,
    ROLE_VALUE,
    ROLE_QKV, /* the three above in one tensor */
    ROLE_QUERY_NORM,
    ROLE_KEY_NORM,
    ROLE_ATTENTION_OUTPUT,
    ROLE_ATTENTION_OUTPUT_NORM,
    ROLE_QUERY_DOWN, /* this and the next five are latent attention's */
    ROLE_QUERY_DOWN_NORM,
    ROLE_QUERY_UP,
    ROLE_LATENTS,
    ROLE_LATENT_NORM,
    ROLE_LATENT_UP,
    ROLE_DELTA_QKV,
    ROLE_DELTA_Z,
    ROLE_DELTA_QKVZ, /* the two above in one tensor, by key head */
    ROLE_DELTA_B,
    ROLE_DELTA_A,
    ROLE_DELTA_BA, /* the same */
    ROLE_DELTA_CONVOLUTION,
    ROLE_DELTA_DECAY,
    ROLE_DELTA_STEP,
    ROLE_DELTA_NORM,
    ROLE_DELTA_OUTPUT,
    ROLE_CROSS_QUERY,
    ROLE_CROSS_KEY,
    ROLE_CROSS_VALUE,
    ROLE_CROSS_OUTPUT,
    ROLE_CROSS_NORM,
    ROLE_MLP_NORM,
    ROLE_GATE,
    ROLE_UP,
    ROLE_GATE_UP, /* the two above in one tensor */
    ROLE_DOWN,
    ROLE_MLP_OUTPUT_NORM,
    ROLE_SINKS,
    ROLE_ROUTER,
    ROLE_CHOICE_BIAS,
    ROLE_EXPERT_GATE,
    ROLE_EXPERT_UP,
    ROLE_EXPERT_GATE_UP, /* the two above in one tensor */
    ROLE_EXPERT_DOWN,
    ROLE_SHARED_GATE,
    ROLE_SHARED_UP,
    ROLE_SHARED_DOWN,
    ROLE_SHARED_WEIGHT, /* one row, which weighs the shared expert */
    ROLE_POOLER,        /* between an encoder and its classifier */
    ROLE_CLASSIFIER,
    ROLE_REWARD_HIDDEN,
    ROLE_REWARD,
    ROLE_MODULE, /* a Dense module of sentence-transformers */
    ROLE_PATCHES,
    ROLE_CONNECTOR_NORM,
    ROLE_CONNECTOR_HIDDEN,
    ROLE_CONNECTOR,
    ROLE_COUNT
} weight_role;

_Static_assert(ROLE_COUNT <= 64, "a set of roles is one word");
#define ROLE_BIT(role) ((uint64_t)1 << (role))

/* The kinds of a layer's projection that an adapter may change. */
typedef enum {
    ADAPTS_NOTHING,
    ADAPTS_ATTENTION_INPUT,
    ADAPTS_ATTENTION_SIDE, /* a gate, or the latents */
    ADAPTS_QUERY_DOWN,
    ADAPTS_ATTENTION_OUTPUT,
    ADAPTS_UP,
    ADAPTS_DOWN,
    ADAPTED_KINDS
} adapted_kind;

#endif
