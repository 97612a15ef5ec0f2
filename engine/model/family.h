/* A family of models: how its config becomes a spec, and what its checkpoints call each weight. */
#ifndef STOKER_ENGINE_MODEL_FAMILY_H
#define STOKER_ENGINE_MODEL_FAMILY_H

#include "engine/model/config.h"
#include "engine/model/spec.h"

/* A module's name, without the prefix of the model that wraps it and without ".weight". '#' is the layer.
 * '*' is the expert; a name without one holds all of the experts. A role may have several names. */
typedef struct {
    weight_role role;
    const char *name;
} tensor_name;

/* transformers' value for a key that a config leaves out. */
typedef struct {
    const char *key;
    const char *json;
} config_default;

typedef struct model_family model_family;

struct model_family {
    const char *model_type;
    const config_default *defaults; /* ended by a NULL key */
    void (*describe)(model_config *config, model_spec *spec);
    /* What may stand before its names, ended by NULL. A decoder has none: it takes the usual ones, and
     * Llama's names where it gives none. */
    const char *const *prefixes;
    const tensor_name *tensors;        /* ended by ROLE_NONE; or NULL */
    const tensor_name *shared_tensors; /* more, which other families have too; or NULL */
    const model_family *parent;        /* whose names serve for the roles that those lack; or NULL */
    int first_layer;                   /* the number that its names give to the first */
    const char *const *unused; /* patterns of tensors that are rightly left out, ended by NULL; or NULL */
    uint64_t transposed; /* the roles whose plain matrices are stored with one column for each output; of
                            experts, only if they are stacked */
    bool turns_to_fit;   /* but only where a tensor's shape calls for that */
    bool interleaved;    /* the rows of an expert's gate alternate with those that they multiply */

    /* A family that takes images has these in place of `describe`, and all of the above is its tower's. */
    const model_family *text;
    const model_family *without_tower; /* serves a config that has no vision_config; or NULL */
    bool text_varies;                  /* text_config's model_type may name another */
    /* Reads the whole config, once the language model is described. */
    void (*describe_vision)(model_config *config, model_spec *text, vision_spec *vision);
};

/* All that a config.json says of a model's shape. */
typedef struct {
    const model_family *family;
    const model_family *text_family; /* the same, unless it takes images */
    model_spec text;
    vision_spec vision; /* zeros if it takes none */
    draft_head_spec head;
    model_family head_family; /* a draft head's family, which depends on its base's */
} architecture;

/* Finds the config's family and describes the model. `requested_length` is the user's limit, or 0. */
bool family_describe(const json_t *config, int requested_length, architecture *out, stk_error *err);
/* What may stand before the family's names, ended by NULL. */
const char *const *family_prefixes(const model_family *family);
/* The `index`th of the names that the family has for a role, or NULL. */
const char *family_tensor_name(const model_family *family, weight_role role, int index);

#endif
