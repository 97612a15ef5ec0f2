/* A model as data: all that the shared forward pass needs to know about an architecture. */
#ifndef STOKER_ENGINE_MODEL_SPEC_H
#define STOKER_ENGINE_MODEL_SPEC_H

#include <limits.h>

#include "engine/model/role.h"
#include "kernels/args.h"

enum {
    MAX_LAYERS = 256,
    MAX_ROPES = 2,
    MAX_ROPE_PAIRS = 256,
    MAX_DENSE_LAYERS = 4,
    MAX_TAPS = 3
};

typedef struct {
    int pair_count;
    float scale; /* of the sines and cosines */
    float frequencies[MAX_ROPE_PAIRS];
    int32_t axes[MAX_ROPE_PAIRS]; /* along which each pair takes its position */
} rope_spec;

typedef struct {
    int head_count;
    int kv_head_count;
    int head_size;
    int window;            /* a query sees this many positions, its own included; 0 is all */
    bool chunked;          /* a query sees back only to the last multiple of the window */
    int rope;              /* an index into the model's, or NO_INDEX */
    bool pairs_neighbours; /* in the checkpoint, RoPE turns each element with the next */
    float scale;
    bool tempered; /* the scores also take the model's temperature */
    float soft_cap;
    float clip; /* the most in magnitude of a query, key or value, unless 0 */
    bool local; /* in a tower: a patch sees only the square of the tile that it is in */
    bool sinks;
    bool head_norms;      /* on each query and key head */
    bool bare_head_norms; /* which have no weights */
    bool gated;           /* each query head is stored with a gate, whose sigmoid multiplies its result */
    bool qkv_bias;
    bool output_bias;
    int input_width; /* unless 0, it reads the pass's wide_input in place of the residual stream */
} attention_spec;

/* Latent attention has an attention_spec too, of one key head: the latent, and then the rotated elements. */
typedef struct {
    int query_rank; /* of a projection before the queries', or 0 */
    int latent_size;
    int plain_size; /* a query head's elements that are not rotated */
    int value_size;
    float norm_epsilon;
} latent_spec;

/* The block through which a layer's tokens learn of each other. */
typedef enum {
    MIXER_ATTENTION,
    MIXER_LATENT,
    MIXER_DELTA,
} mixer_kind;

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
    bool choice_bias;   /* the routing has one */
    bool weighs_input;  /* as in experts_args */
    bool weighs_shared; /* the shared expert's result is scaled by the sigmoid of one more projection */
} experts_spec;

/* Each block reads the normed residual stream and adds its result to it. */
typedef struct {
    mixer_kind mixer;
    attention_spec attention; /* not read for MIXER_DELTA */
    latent_spec latent;
    delta_shape delta;
    int cross_width; /* unless 0, attention of the same shape follows the mixer, to other rows of this width
                      */
    mlp_spec mlp;    /* beside experts, it is the one that all tokens share */
    experts_spec experts;
    bool bare_input;   /* the mixer's is not normed */
    bool output_norms; /* each block's result is normed before it is added */
} layer_spec;

/* One transformer: a decoder, an encoder or a vision tower. */
typedef struct {
    int vocabulary_size;
    int hidden_size;
    int max_length;
    int learned_position_count; /* rows of a table that is added to the embedding, or 0 */
    int first_position;         /* that of a sequence's first token */
    int segment_count;          /* the same, for the texts of a pair */
    int axis_count;             /* of a position: 1, a patch's row and column, or time before those two */
    int uncounted_token;   /* takes its id as its position, and the others' count skips it; or NO_INDEX */
    bool bidirectional;    /* each token sees its whole sequence, so nothing can be cached */
    bool leads_with_class; /* the first token stands for the sequence; otherwise the last does */
    bool tied_head;
    activation_kind pooler_activation; /* of a layer before a sequence's classifier, if there is one */
    bool classifier_bias;
    bool embedding_norm;
    bool post_norms; /* a block reads the stream as it is, and its norm is applied to the stream after it */
    bool final_norm;
    norm_kind norm;
    bool norm_bias;
    float norm_epsilon;
    float norm_weight_offset; /* added to the stored weights */
    float embedding_scale;
    bool scales_virtual_tokens; /* by the same, though they are not from the table */
    float residual_scale;       /* of each block's result */
    float logit_scale;
    float logit_soft_cap;
    float temperature_scale; /* it is 1 + scale * log(1 + floor((position + 1) / period)) */
    int temperature_period;  /* 0 where no layer is tempered */
    int rope_count;
    rope_spec ropes[MAX_ROPES];
    int layer_count;
    layer_spec layers[MAX_LAYERS];
    int fed_layer_count;   /* the first ones, each of which also adds a further row of an image's token */
    int spare_layer_count; /* which a checkpoint may have after those, to predict further tokens */
    const struct model_family *next_token_layer; /* the names in the layer that does so; or NULL */
} model_spec;

/* Copies of the residual stream that a step keeps, for a draft head or a tower's connectors to read. */
typedef struct {
    int count;
    int layers[MAX_TAPS]; /* before which each is made; the layer count stands for the end */
    bool normed;          /* by the final norm */
} tap_spec;

/* What a draft head has before its layers. */
typedef struct {
    int base_width;  /* 0 in any other model */
    int token_count; /* that it reads; its vocabulary is what it scores */
    tap_spec base_taps;
    tap_spec own_taps;
    /* As in EAGLE-3: only the base's rows go through the connector, the layer reads them beside the token's,
     * and the output matrix is the head's own. Otherwise the connector joins the two. */
    bool joins_in_layer;
    bool norms_inputs;
    bool norms_residual; /* it starts as the normed hidden row */
    bool bias;           /* on the connector */
    bool own_embedding;
} draft_head_spec;

typedef struct {
    weight_role role;
    int width; /* of its output */
    bool bias;
    activation_kind activation;
    char folder[NAME_MAX + 1]; /* within the model's, if its weights have one of their own */
} dense_spec;

/* Projections that follow one another. */
typedef struct {
    int count;
    dense_spec layers[MAX_DENSE_LAYERS];
} dense_chain;

/* How a square of learned positions is stretched over a tile's patches. */
typedef enum {
    GRID_NEAREST,
    GRID_BILINEAR, /* the corner patches lie on the corner positions */
    GRID_BICUBIC,  /* the tile's edges lie on the square's */
} grid_filter;

/* A tile is cut into patches, which pass through the tower. Each square of them is then merged into a row,
 * which the connector turns into the embedding of one token. */
typedef struct {
    model_spec tower; /* a vocabulary of one is a class token, which goes before the patches */
    int patch_size;
    int frame_count; /* a patch holds its pixels so many times, as those of a video would be */
    bool patch_bias;
    int grid_side; /* of the learned positions, or 0 */
    grid_filter grid_filter;
    int window_side;  /* of the squares that local layers see, in tokens; or 0 */
    bool second_norm; /* of each patch, after the tower's final one */
    int merge_side;   /* in patches */
    bool averages;    /* merged patches are averaged; otherwise they are laid side by side */
    bool keeps_class_token;
    /* If it has layers, it takes the place of merging: its vocabulary is learned queries, each of which reads
     * all of a tile's patches and becomes a row. */
    model_spec resampler;
    const struct model_family *resampler_names;
    bool connector_norm; /* of the language model's kind */
    dense_chain connector;
    /* Each is merged, normed and put through a connector of its own, and feeds a layer of the language model.
     */
    tap_spec taps;
    const struct model_family *tap_names; /* in which the layer is the tap */
    bool attends_both_ways;               /* in the language model, among a tile's tokens */
} vision_spec;

static inline bool has_resampler(const vision_spec *vision)
{
    return vision->resampler.layer_count > 0;
}

#endif
