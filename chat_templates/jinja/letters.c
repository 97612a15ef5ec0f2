/* The case and the classes of letters, over utf8proc. */
#include "chat_templates/jinja/letters.h"

#include <utf8proc.h>

#include "chat_templates/jinja/print.h"

enum {
    MAX_EXPANSION = 4,
    DOTTED_CAPITAL_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
};

static bool in_categories(uint32_t code_point, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code_point);
    return category >= first && category <= last;
}

static bool has_case(uint32_t code_point)
{
    return in_categories(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

static bool is_small(uint32_t code_point)
{
    return in_categories(code_point, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

/* Case folding knows the letters that become several, as the sharp s does. */
static void append_recased(jinja_run *run, string *out, uint32_t code_point, letter_case wanted,
                           bool is_input)
{
    utf8proc_int32_t parts[MAX_EXPANSION] = {(utf8proc_int32_t)code_point};
    utf8proc_ssize_t count = 1;
    if (wanted == CASE_FOLDED ||
        (wanted == CASE_LOWER ? code_point == DOTTED_CAPITAL_I : is_small(code_point)))
        count = utf8proc_decompose_char(parts[0], parts, MAX_EXPANSION, UTF8PROC_CASEFOLD, NULL);
    for (utf8proc_ssize_t i = 0; i < count && i < MAX_EXPANSION; i++) {
        utf8proc_int32_t part = parts[i];
        if (wanted == CASE_LOWER)
            part = utf8proc_tolower(part);
        else if (wanted == CASE_UPPER)
            part = utf8proc_toupper(part);
        else if (wanted == CASE_TITLE && i == 0)
            part = utf8proc_totitle(part);
        string_append_character(run, out, (uint32_t)part, is_input);
    }
}

/* The case of one letter. `previous` is 0 at the start. */
static letter_case case_of_letter(letter_case wanted, uint32_t previous, uint32_t letter)
{
    switch (wanted) {
    case CASE_SWAPPED:
        return is_small(letter) ? CASE_UPPER : CASE_LOWER;
    case CASE_CAPITALIZED:
        return previous == 0 ? CASE_TITLE : CASE_LOWER;
    case CASE_TITLE:
        return has_case(previous) ? CASE_LOWER : CASE_TITLE;
    case CASE_TITLE_WORDS:
        return code_point_is_space(previous) || (previous < 0x80 && strchr("-({[<", (int)previous))
                   ? CASE_UPPER
                   : CASE_LOWER;
    default:
        return wanted;
    }
}

string string_recase(jinja_run *run, string text, letter_case wanted)
{
    string out = {.is_markup = text.is_markup};
    jinja_spend(run, text.length);
    uint32_t previous = 0;
    for (size_t at = 0; at < text.length;) {
        bool is_input = string_is_input_at(text, at);
        uint32_t letter = string_next(text, &at);
        letter_case own = case_of_letter(wanted, previous, letter);
        size_t after = at;
        bool is_final_sigma = letter == CAPITAL_SIGMA && own == CASE_LOWER && has_case(previous) &&
                              (at == text.length || !has_case(string_next(text, &after)));
        append_recased(run, &out, is_final_sigma ? FINAL_SIGMA : letter, own, is_input);
        previous = letter;
    }
    return out;
}

static bool is_of_class(uint32_t previous, uint32_t letter, letter_class wanted)
{
    switch (wanted) {
    case CLASS_ALPHABETIC:
        return in_categories(letter, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
    case CLASS_ALPHANUMERIC:
        return is_of_class(0, letter, CLASS_ALPHABETIC) || is_of_class(0, letter, CLASS_NUMERIC);
    case CLASS_DECIMAL:
        return in_categories(letter, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
    case CLASS_NUMERIC:
        return in_categories(letter, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
    case CLASS_SPACE:
        return code_point_is_space(letter);
    case CLASS_ASCII:
        return letter < 0x80;
    case CLASS_PRINTABLE:
        return code_point_is_printable(letter);
    default:
        return !has_case(letter) ||
               is_small(letter) == (wanted == CLASS_TITLE ? has_case(previous) : wanted == CLASS_LOWER);
    }
}

bool string_is_of_class(jinja_run *run, string text, letter_class wanted)
{
    jinja_spend(run, text.length);
    bool has_example = wanted == CLASS_ASCII || wanted == CLASS_PRINTABLE;
    uint32_t previous = 0;
    for (size_t at = 0; at < text.length;) {
        uint32_t letter = string_next(text, &at);
        if (!is_of_class(previous, letter, wanted))
            return false;
        has_example |= wanted < CLASS_LOWER || has_case(letter);
        previous = letter;
    }
    return has_example;
}

bool code_point_is_word(uint32_t code_point)
{
    return code_point == '_' || is_of_class(0, code_point, CLASS_ALPHANUMERIC);
}
