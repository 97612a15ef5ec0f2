/* Files that are read by themselves: safetensors, tokenizers, images and conversations. */
#include <string.h>

#include "base/array.h"
#include "base/utf8.h"
#include "engine/text/detokenizer.h"
#include "engine/weights/safetensors.h"
#include "mm/codecs.h"
#include "tests/fuzz/targets.h"
#include "tui/console/store/conversation.h"

/* Each tensor of a file that opens lies within it. */
void fuzz_safetensors(const char *bytes, size_t length)
{
    scratch_folder();
    safetensors_file *file = safetensors_open(scratch_write("model.safetensors", bytes, length), NULL);
    for (size_t i = 0; file && i < file->tensor_count; i++) {
        const stored_tensor *tensor = &file->tensors[i];
        HOLDS(tensor->offset <= length && tensor->bytes <= length - tensor->offset);
        char last;
        HOLDS(tensor->bytes == 0 || safetensors_read(tensor, tensor->bytes - 1, 1, &last, NULL));
    }
    safetensors_close(file);
}

void fuzz_tokenizer(const char *bytes, size_t length)
{
    static const char text[] =
        "<s>The  caf\u00e9's 12345 \ufb01ne,\r\n\t\u4e2d\u6587 \U0001f9a9 e\u0301 <think>\n ";
    const char *folder = scratch_folder();
    scratch_write("tokenizer.json", bytes, length);
    tokenizer *words = tokenizer_load(folder, NULL);
    if (!words)
        return;
    token_list tokens = {0};
    token_list segments = {0};
    framed_input pair = {text, sizeof text - 1, text, 9, .max_tokens = 12};
    if (tokenizer_encode_framed(words, &pair, &tokens, &segments, NULL))
        HOLDS(tokens.count == segments.count && tokens.count <= pair.max_tokens);
    text_span plain = {0, 3};
    tokenizer_input input = {text, sizeof text - 1, true, &plain, length % 2};
    buffer decoded = {0};
    if (tokenizer_encode(words, &input, &tokens, NULL))
        detokenize(words, tokens.ids, tokens.count, false, &decoded);
    HOLDS(utf8_valid_prefix(buffer_text(&decoded), decoded.length) == decoded.length);
    buffer_free(&decoded);
    free(segments.ids);
    free(tokens.ids);
    tokenizer_free(words);
}

void fuzz_image(const char *bytes, size_t length)
{
    int orientation = exif_orientation((const uint8_t *)bytes, length);
    HOLDS(orientation >= 1 && orientation <= 8);
    image decoded = {0};
    image small = {0};
    if (image_decode(bytes, length, &decoded, NULL) && decoded.width * decoded.height < 1 << 20)
        HOLDS(image_resize(&decoded, 5, 3, RESAMPLE_BICUBIC, &small, NULL));
    image_free(&small);
    image_free(&decoded);
}

/* What opens can be written, and then opens whole. */
void fuzz_conversation(const char *bytes, size_t length)
{
    HOLDS(setenv("XDG_DATA_HOME", scratch_folder(), true) == 0);
    conversation first = {0};
    conversation second = {0};
    buffer written = {0};
    int damaged_count = 0;
    if (conversation_read(&first, scratch_write("first.jsonl", bytes, length), &damaged_count, NULL)) {
        conversation_serialize(&first, &written);
        const char *path = scratch_write("second.jsonl", written.data, written.length);
        HOLDS(conversation_read(&second, path, &damaged_count, NULL) && damaged_count == 0);
        HOLDS(second.count == first.count && second.system.length == first.system.length);
        for (int i = 0; i < first.count; i++)
            HOLDS(strcmp(buffer_text(&first.turns[i].content), buffer_text(&second.turns[i].content)) == 0);
    }
    buffer_free(&written);
    conversation_free(&second);
    conversation_free(&first);
}
