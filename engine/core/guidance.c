/* Turns a request's format, tool choice and reasoning budget into its choices' constraints. */
#include "engine/core/guidance.h"

bool guidance_prepare(request *self, const prompt *source, stk_error *err)
{
    const stk_request *params = self->params;
    if (params->format != STK_FORMAT_TEXT || params->tool_choice == STK_TOOLS_REQUIRED)
        return FAIL(err, STK_UNSUPPORTED, "%s has no grammar", self->model->options->served_name);
    return !source->tools || self->model->format.tools ||
           FAIL(err, STK_UNSUPPORTED, "tools cannot be offered to this model");
}
