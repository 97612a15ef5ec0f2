/* A model as data: all that the shared forward pass needs to know about an architecture. */
#ifndef STOKER_ENGINE_MODEL_SPEC_H
#define STOKER_ENGINE_MODEL_SPEC_H

#include "kernels/args.h"

enum {
    MAX_LAYERS = 256,
    MAX_ROPES = 2,
    MAX_ROPE_PAIRS = 256
};

typedef struct {
    int pair_count;
    float scale; /* of the sines and cosines */
    float frequencies[MAX_ROPE_PAIRS];
} rope_spec;

typedef struct {
    int head_count;
    int kv_head_count;
    int head_size;
    int window; /* a query sees this many positions, its own included; 0 is all */
    int rope;   /* an index into the model's, or NO_INDEX */
    float scale;
    float soft_cap;
    float clip; /* the most in magnitude of a query, key or value, unless 0 */
    bool sinks;
    bool head_norms; /* on each query and key head */
    bool qkv_bias;
    bool output_bias;
} attention_spec;

typedef struct {
    int width; /* 0 where the layer has only experts */
    activation_kind activation;
    bool gated;
    bool bias;
} mlp_spec;

/* Gated MLPs, of which a router chooses a few for each token. */
typedef struct {
    int count; /* 0 in a dense layer */
    int width;
    activation_kind activation;
    routing_rule routing;
    bool bias;          /* on the router and on both products */
    bool weighs_shared; /* the shared expert's result is scaled by the sigmoid of one more projection */
} experts_spec;

/* Each block reads the normed residual stream and adds its result to it. */
typedef struct {
    attention_spec attention;
    mlp_spec mlp; /* beside experts, it is the one that all tokens share */
    experts_spec experts;
    bool output_norms; /* each block's result is normed before it is added */
} layer_spec;

typedef struct {
    int vocabulary_size;
    int hidden_size;
    int max_length;
    int learned_position_count; /* rows of a table that is added to the embedding, or 0 */
    bool tied_head;
    norm_kind norm;
    bool norm_bias;
    float norm_epsilon;
    float norm_weight_offset; /* added to the stored weights */
    float embedding_scale;
    float residual_scale; /* of each block's result */
    float logit_scale;
    float logit_soft_cap;
    int rope_count;
    rope_spec ropes[MAX_ROPES];
    int layer_count;
    layer_spec layers[MAX_LAYERS];
} model_spec;

#endif
