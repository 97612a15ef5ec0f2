/* How a model's weights are quantised: as its config's quantization_config says, or as the user asks. */
#ifndef STOKER_ENGINE_WEIGHTS_SCHEME_H
#define STOKER_ENGINE_WEIGHTS_SCHEME_H

#include "base/json.h"
#include "kernels/matrix.h"

typedef enum {
    METHOD_NONE, /* stored plain */
    METHOD_FP8,
    METHOD_COMPRESSED,
    METHOD_AWQ,
    METHOD_GPTQ,
    METHOD_MXFP4,
} stored_method;

typedef struct {
    stored_method method;
    quantization layers; /* of the layers' matrices, but for those that a checkpoint stores otherwise */
    bool experts_only;
    quantization tables; /* of the embedding and the head, on a back end that reads them so */
    int block_rows;      /* that share their scales in a checkpoint, where it has blocks */
    int zero_offset;     /* added to the stored zeros */
} weight_scheme;

/* `requested` is the value of --quantization, or NULL. */
bool scheme_choose(const json_t *config, const char *requested, weight_scheme *scheme, stk_error *err);
/* Whether a back end can be given groups of so many columns. */
bool scheme_allows_group(int64_t columns);

#endif
