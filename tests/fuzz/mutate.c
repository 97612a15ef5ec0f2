/* Changes one value of a JSON document. */
#include "tests/fuzz/mutate.h"

#include <string.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/json.h"

enum {
    BYTE_CHANGE_ODDS = 16
};

/* One member of an object, or one item of an array. */
typedef struct {
    json_t *parent;
    const char *key; /* or NULL */
    size_t index;
    json_t *value;
} place;

static uint64_t draw(uint64_t *state, uint64_t count)
{
    *state = hash_mix(*state, 0);
    return *state % count;
}

/* Goes down from the root, so that a long list does not outweigh the keys beside it. */
static place choose_place(json_t *root, uint64_t *state)
{
    place found = {.value = root};
    do {
        json_t *parent = found.value;
        size_t size = json_is_object(parent) ? json_object_size(parent) : json_array_size(parent);
        if (size == 0)
            break;
        found = (place){.parent = parent, .index = draw(state, size)};
        void *member = json_object_iter(parent);
        for (size_t i = 0; member && i < found.index; i++)
            member = json_object_iter_next(parent, member);
        found.key = member ? json_object_iter_key(member) : NULL;
        found.value = member ? json_object_iter_value(member) : json_array_get(parent, found.index);
    } while (draw(state, 12) > 0);
    return found;
}

static json_t *awkward_value(uint64_t *state)
{
    static const char values[] =
        "[0, 1, -1, 2, 3, 7, 8, 33, 255, 256, 4097, 65536, 16777216, 2147483647, 2147483648, -2147483648,"
        " 9223372036854775807, -9223372036854775808, 0.0, 0.5, -0.5, 1e-30, 1e30, 1e308, true, false, null,"
        " \"\", \"a\\u0000b\", \"\\u00e9\\ud83e\\udda9\", [], {}, [[]], [0], [-1, 1], [\"\"], [null], [{}]]";
    json_t *all = json_parse(values, sizeof values - 1, NULL);
    json_t *value = json_incref(json_array_get(all, draw(state, json_array_size(all))));
    json_decref(all);
    return value;
}

static json_t *nearby_value(const json_t *value, uint64_t *state, byte_mutator *change_bytes)
{
    if (json_is_integer(value)) {
        json_int_t number = json_integer_value(value) % INT32_MAX;
        json_int_t nearby[] = {number - 1, number + 1, number + 8, number / 2,
                               number * 2, number * 3, -number};
        return json_integer(nearby[draw(state, COUNT_OF(nearby))]);
    }
    if (json_is_boolean(value))
        return json_boolean(json_is_false(value));
    if (!json_is_string(value))
        return NULL;
    buffer text = {0};
    buffer_append(&text, json_string_value(value), json_string_length(value));
    change_bytes(&text, draw(state, UINT64_MAX));
    json_t *changed = json_stringn(buffer_text(&text), text.length);
    buffer_free(&text);
    return changed;
}

/* A NULL value empties the place. */
static void put(place target, json_t *value)
{
    if (target.key && value)
        json_object_set_new(target.parent, target.key, value);
    else if (target.key)
        json_object_del(target.parent, target.key);
    else if (value)
        json_array_set_new(target.parent, target.index, value);
    else
        json_array_remove(target.parent, target.index);
}

static void change_value(json_t *root, uint64_t *state, byte_mutator *change_bytes)
{
    place target = choose_place(root, state);
    place other = choose_place(root, state);
    if (!target.parent)
        return;
    json_t *value = NULL;
    switch (draw(state, 8)) {
    case 0:
        put(target, NULL);
        return;
    case 1:
        put(target, json_deep_copy(other.value));
        return;
    case 2:
        if (target.key)
            json_object_set_new(target.parent, other.key ? other.key : "", json_deep_copy(other.value));
        else
            json_array_insert_new(target.parent, target.index, json_deep_copy(other.value));
        return;
    case 3:
    case 4:
        break;
    default:
        value = nearby_value(target.value, state, change_bytes);
    }
    put(target, value ? value : awkward_value(state));
}

void mutate(buffer *input, uint64_t seed, byte_mutator *change_bytes)
{
    json_t *root = draw(&seed, BYTE_CHANGE_ODDS) ? json_parse(buffer_text(input), input->length, NULL) : NULL;
    char *text = NULL;
    if (json_is_object(root) || json_is_array(root)) {
        change_value(root, &seed, change_bytes);
        text = json_dumps(root, JSON_COMPACT);
    }
    if (text) {
        buffer_truncate(input, 0);
        buffer_append_text(input, text);
    } else {
        change_bytes(input, seed);
    }
    free(text);
    json_decref(root);
}
