/* A family of models: how its config becomes a spec, and what its checkpoints call each weight. */
#ifndef STOKER_ENGINE_MODEL_FAMILY_H
#define STOKER_ENGINE_MODEL_FAMILY_H

#include "engine/model/config.h"
#include "engine/model/spec.h"

typedef enum {
    ROLE_NONE,
    ROLE_EMBEDDING,
    ROLE_POSITIONS,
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
    ROLE_MLP_NORM,
    ROLE_GATE,
    ROLE_UP,
    ROLE_GATE_UP, /* the two above in one tensor */
    ROLE_DOWN,
    ROLE_MLP_OUTPUT_NORM,
    ROLE_SINKS,
    ROLE_ROUTER,
    ROLE_EXPERT_GATE,
    ROLE_EXPERT_UP,
    ROLE_EXPERT_GATE_UP, /* the two above in one tensor */
    ROLE_EXPERT_DOWN,
    ROLE_SHARED_GATE,
    ROLE_SHARED_UP,
    ROLE_SHARED_DOWN,
    ROLE_SHARED_WEIGHT, /* one row, which weighs the shared expert */
} weight_role;

#define ROLE_BIT(role) ((uint64_t)1 << (role))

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

typedef struct {
    const char *model_type;
    const config_default *defaults; /* ended by a NULL key */
    void (*describe)(model_config *config, model_spec *spec);
    const tensor_name *tensors; /* where they differ from Llama's, ended by ROLE_NONE; or NULL */
    const char *const *unused;  /* patterns of tensors that are rightly left out, ended by NULL; or NULL */
    uint64_t transposed; /* the roles whose plain matrices are stored with one column for each output */
    bool interleaved;    /* the rows of an expert's gate alternate with those that they multiply */
} model_family;

/* Finds the config's family and fills the spec. `requested_length` is the user's limit, or 0. */
const model_family *family_describe(const json_t *config, int requested_length, model_spec *spec,
                                    stk_error *err);
/* The `index`th of the names that the family has for a role, or NULL. */
const char *family_tensor_name(const model_family *family, weight_role role, int index);

#endif
