/* Which tasks a model can do. */
#include "engine/core/task.h"

#include <string.h>

static const char *ability(const served_model *served)
{
    static const char *const abilities[] = {
        [MODEL_GENERATES] = "it generates text",
        [MODEL_EMBEDS] = "it is an embedding model",
        [MODEL_CLASSIFIES] = "it is a classifier",
        [MODEL_REWARDS] = "it is a reward model",
    };
    return abilities[served->info.task];
}

static bool refuse(const served_model *served, const char *action, const char *way_out, stk_error *err)
{
    return FAIL(err, STK_UNSUPPORTED, "%s cannot %s: %s. %s", served->options->served_name, action,
                ability(served), way_out);
}

static bool check_score(const served_model *served, stk_error *err)
{
    const model_info *info = &served->info;
    if (info->task != MODEL_EMBEDS && info->task != MODEL_CLASSIFIES)
        return refuse(served, "score pairs", "Choose a cross-encoder or an embedding model", err);
    if (info->task == MODEL_CLASSIFIES && info->pooling.width != 1)
        return FAIL(err, STK_UNSUPPORTED,
                    "%s cannot score pairs: it has %d classes, and a cross-encoder has one",
                    served->options->served_name, info->pooling.width);
    return true;
}

static bool check_labels(const stk_request *params, const served_model *served, stk_error *err)
{
    if (served->info.task != MODEL_GENERATES)
        return refuse(served, "choose among labels", "Leave the labels out, or choose a chat model", err);
    if (params->tokens)
        return FAIL(err, STK_INVALID, "labels need text or messages to classify, not token ids");
    if (params->label_count < 2 || params->label_count > STK_MAX_CHOICES)
        return FAIL(err, STK_INVALID, "labels must have from 2 to %d names, not %d", STK_MAX_CHOICES,
                    params->label_count);
    for (int i = 0; i < params->label_count; i++) {
        const char *label = params->labels[i];
        if (!label || !label[strspn(label, " \t\r\n")])
            return FAIL(err, STK_INVALID, "labels[%d] is empty", i);
        for (int earlier = 0; earlier < i; earlier++) {
            if (strcmp(label, params->labels[earlier]) == 0)
                return FAIL(err, STK_INVALID, "labels has \"%.100s\" twice", label);
        }
    }
    return true;
}

static bool check_ability(const stk_request *params, const served_model *served, stk_error *err)
{
    model_task own = served->info.task;
    switch (params->task) {
    case STK_TASK_TOKENIZE:
        return true;
    case STK_TASK_GENERATE:
        return own == MODEL_GENERATES || refuse(served, "generate text", "Choose a chat model", err);
    case STK_TASK_EMBED:
        return own == MODEL_EMBEDS ||
               refuse(served, "embed", "Choose an embedding model, or load it with --convert embed", err);
    case STK_TASK_CLASSIFY:
        if (params->label_count > 0)
            return check_labels(params, served, err);
        return own == MODEL_CLASSIFIES ||
               refuse(served, "classify by itself",
                      own == MODEL_GENERATES ? "Give it labels to choose among" : "Choose a classifier", err);
    case STK_TASK_SCORE:
        return check_score(served, err);
    case STK_TASK_POOL:
        return own != MODEL_GENERATES || refuse(served, "pool", "Load it with --runner pooling", err);
    }
    return FAIL(err, STK_INVALID, "there is no task %d", (int)params->task);
}

static bool check_fields(const stk_request *params, const served_model *served, stk_error *err)
{
    const model_info *info = &served->info;
    bool scores = params->task == STK_TASK_SCORE;
    if (scores != (params->second_text != NULL) || (scores && !params->text))
        return FAIL(err, STK_INVALID, "scoring takes two texts, and no other task does");
    if (params->task != STK_TASK_CLASSIFY && params->label_count > 0)
        return FAIL(err, STK_INVALID, "labels are only for classifying");
    if (params->instruction && params->label_count == 0)
        return FAIL(err, STK_INVALID, "an instruction needs labels");
    if (params->task != STK_TASK_GENERATE && params->task != STK_TASK_TOKENIZE &&
        (params->choice_count > 1 || params->beam_search || params->prompt_logprobs >= 0))
        return FAIL(err, STK_INVALID, "n, beam search and prompt_logprobs are only for generating");
    if (params->dimensions != 0 && info->task != MODEL_EMBEDS)
        return FAIL(err, STK_INVALID, "dimensions is only for embeddings");
    if (params->dimensions < 0 || params->dimensions > info->pooling.width)
        return FAIL(err, STK_INVALID, "dimensions must be from 1 to %d for %s, not %d", info->pooling.width,
                    served->options->served_name, params->dimensions);
    if (task_pools(params, served) && info->pooling.kind == POOLING_ALL && params->task != STK_TASK_POOL)
        return FAIL(err, STK_UNSUPPORTED,
                    "%s gives a row for each token, which only pooling returns; for one row, choose another "
                    "pooling_type with --pooler-config",
                    served->options->served_name);
    return true;
}

bool task_check(const stk_request *params, const served_model *served, stk_error *err)
{
    return check_ability(params, served, err) && check_fields(params, served, err);
}
