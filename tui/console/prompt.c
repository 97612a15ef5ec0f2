/* Makes a request's prompt from the conversation, and keeps it inside the context. */
#include <stdlib.h>

#include "base/array.h"
#include "tui/console/state.h"
#include "tui/image_file.h"

enum {
    USUAL_REPLY_TOKENS = 1024,
    MOST_FRAMING_TOKENS = 256, /* that a template puts around a message */
    MOST_BYTES_PER_TOKEN = 32  /* as a mean over a whole message; prose has about 4 */
};

/* Templates insist that roles alternate, so messages that got no reply are joined. */
static char *make_messages(const conversation *talk, int first, int end, bool with_images)
{
    json_t *messages = talk->system.length > 0 ? json_pack("[{s:s, s:s%}]", "role", "system", "content",
                                                           talk->system.data, talk->system.length)
                                               : json_array();
    buffer typed = {0};
    json_t *parts = json_array();
    bool ok = true;
    for (int i = first; ok && i < end; i++) {
        const turn *next = &talk->turns[i];
        if (!next->from_user) {
            ok = json_array_append_new(messages, turn_message(next)) == 0;
            continue;
        }
        buffer_append_text(&typed, typed.length > 0 ? "\n\n" : "");
        buffer_append(&typed, buffer_text(&next->content), next->content.length);
        ok = !with_images || pictures_to_parts(&next->pictures, parts);
        if (i + 1 < end && next[1].from_user)
            continue;
        ok = ok && !typed.failed &&
             json_array_append_new(messages, user_message(parts, buffer_text(&typed), typed.length)) == 0;
        buffer_truncate(&typed, 0);
        json_array_clear(parts);
    }
    buffer_free(&typed);
    json_decref(parts);
    char *text = ok ? json_text(messages, 0) : NULL;
    json_decref(messages);
    return text;
}

/* For a model with no chat template. */
static char *make_plain_text(const conversation *talk, int first, int end)
{
    buffer text = {0};
    buffer_append_text(&text, buffer_text(&talk->system));
    for (int i = first; i < end; i++)
        buffer_printf(&text, "%s%s", talk->turns[i].from_user && text.length > 0 ? "\n" : "",
                      buffer_text(&talk->turns[i].content));
    return buffer_release(&text);
}

char *prompt_fill(const console *self, int first, int end, bool is_continuation, stk_request *request)
{
    static const char *const thinking[] = {[THINK_ON] = "{\"enable_thinking\": true, \"thinking\": true}",
                                           [THINK_OFF] = "{\"enable_thinking\": false, \"thinking\": false}"};
    request->model = models_speaker(self);
    request->source = "console";
    if (!self->models.current->has_chat_template) {
        char *text = make_plain_text(&self->talk, first, end);
        request->text = text;
        return text;
    }
    char *messages = make_messages(&self->talk, first, end, self->models.current->takes_images);
    request->messages = messages;
    request->template_kwargs = thinking[self->chat.think];
    request->reasoning_budget = self->chat.think_budget;
    request->continue_final_message = request->no_generation_prompt = is_continuation;
    return messages;
}

int prompt_count_images(const console *self, int first, int end)
{
    int count = 0;
    for (int i = first; i < end; i++)
        count += self->talk.turns[i].pictures.count;
    return count;
}

/* Too many images overflow the context. Gives 0 for a prompt that cannot be made, whose request then fails
 * with the reason. */
static int count_tokens(const console *self, int first, int end, bool is_continuation)
{
    if (self->models.current->takes_images && prompt_count_images(self, first, end) > STK_MAX_IMAGES)
        return INT_MAX;
    stk_request request = STK_REQUEST_INIT;
    char *text = prompt_fill(self, first, end, is_continuation, &request);
    stk_prompt *prompt = text ? stk_tokenize(self->engine, &request, NULL) : NULL;
    int count = prompt ? prompt->token_count : 0;
    stk_free(prompt);
    free(text);
    return count;
}

bool prompt_can_continue(console *self)
{
    const stk_model_info *model = self->models.current;
    int limit = model->max_request_tokens;
    int last = chat_last_message(self);
    bool has_older_turns = self->chat.first_sent < last;
    if ((has_older_turns || self->chat.context_tokens < limit) &&
        count_tokens(self, last, self->talk.count, true) < limit)
        return true;
    say(self, BLOCK_WARNING,
        "the context of %s tokens is full, so this reply cannot go on; send a new message, or raise the "
        "limit with /set %s",
        format_count(limit).text, limit < model->max_model_len ? "kv-cache-tokens" : "max-model-len");
    return false;
}

bool prompt_may_fit(console *self, const char *what, size_t bytes)
{
    int limit = self->models.current->max_request_tokens;
    if (bytes <= (size_t)limit * MOST_BYTES_PER_TOKEN)
        return true;
    say(self, BLOCK_ERROR, "%s (%s) is too long for the context of %s tokens", what, format_bytes(bytes).text,
        format_count(limit).text);
    return false;
}

static int message_at_or_after(const conversation *talk, int index)
{
    while (!talk->turns[index].from_user)
        index++;
    return index;
}

/* Counting prepares every image again, so a message of text is first weighed by its bytes. */
static bool plainly_fits(const console *self, int end, int room)
{
    const chat_state *chat = &self->chat;
    size_t most = (size_t)chat->context_tokens + self->talk.system.length + MOST_FRAMING_TOKENS;
    for (int i = chat->counted_end; i < end; i++)
        most += self->talk.turns[i].content.length;
    return chat->counted_end > 0 && most <= (size_t)room &&
           prompt_count_images(self, chat->counted_end, end) == 0;
}

void prompt_make_room(console *self, int end, bool is_continuation)
{
    const conversation *talk = &self->talk;
    int last = end - 1;
    while (last > 0 && !talk->turns[last].from_user)
        last--;
    int first = self->chat.first_sent = MIN(self->chat.first_sent, last);
    int limit = self->models.current->max_request_tokens;
    int wanted = self->chosen->sampling.max_tokens;
    int room = limit - MIN(wanted == NOT_GIVEN ? USUAL_REPLY_TOKENS : wanted, limit / 4);
    if (first == last || plainly_fits(self, end, room) ||
        count_tokens(self, first, end, is_continuation) <= room ||
        count_tokens(self, last, end, is_continuation) >= limit)
        return;

    /* Making more room than is needed keeps the prefix, and so its cache, the same for the next few turns. */
    int low = first + 1;
    for (int high = last; low < high;) {
        int middle = (low + high) / 2;
        if (count_tokens(self, message_at_or_after(talk, middle), end, is_continuation) <= room * 3 / 4)
            high = middle;
        else
            low = middle + 1;
    }
    self->chat.first_sent = message_at_or_after(talk, low);
    int left_out = 0;
    for (int i = 0; i < self->chat.first_sent; i++)
        left_out += talk->turns[i].from_user;
    char turns[32] = "turn 1 is";
    if (left_out > 1)
        snprintf(turns, sizeof turns, "turns 1 to %d are", left_out);
    say(self, BLOCK_WARNING, "the context of %s tokens is full, so %s left out of the prompt%s",
        format_count(limit).text, turns, talk->system.length > 0 ? "; the system prompt stays" : "");
}
