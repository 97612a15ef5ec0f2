/* One lexer for all languages: comments, strings, numbers, keywords and calls. */
#include "tui/console/text/highlight.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"

/* Lists are words with a space between. */
typedef struct {
    const char *names;
    const char *line_comment;
    const char *comment_start;
    const char *comment_end;
    const char *quotes;
    const char *keywords;
    const char *values; /* types and constants */
    bool ignores_case;
} language_rules;

#define SLASH_COMMENTS "//", "/*", "*/"
#define HASH_COMMENTS "#", NULL, NULL

static const language_rules LANGUAGES[] = {
    {"c h cpp c++ cc hpp cuda cu objc", SLASH_COMMENTS, "\"'",
     "#include #define #if #ifdef #ifndef #else #endif #pragma break case catch class const constexpr "
     "continue "
     "default delete do else enum extern for goto if inline namespace new private protected public return "
     "sizeof "
     "static struct switch template throw try typedef typename union using virtual volatile while __global__",
     "auto bool char double float int long short signed unsigned void size_t true false NULL nullptr this",
     false},
    {"python py python3", HASH_COMMENTS, "\"'",
     "and as assert async await break class continue def del elif else except finally for from global if "
     "import "
     "in is lambda nonlocal not or pass raise return try while with yield",
     "True False None self int float str bool list dict set tuple bytes", false},
    {"javascript js jsx typescript ts tsx", SLASH_COMMENTS, "\"'`",
     "async await break case catch class const continue default delete do else enum export extends finally "
     "for "
     "from function if import in instanceof interface let new of return static switch throw try type typeof "
     "var "
     "while yield",
     "true false null undefined this string number boolean any void", false},
    {"rust rs", SLASH_COMMENTS, "\"",
     "as async await break const continue crate dyn else enum fn for if impl in let loop match mod move mut "
     "pub "
     "ref return static struct trait type unsafe use where while",
     "true false self Self Some None Ok Err i32 i64 u8 u32 u64 usize f32 f64 bool char str String Vec",
     false},
    {"go golang", SLASH_COMMENTS, "\"'`",
     "break case chan const continue default defer else for func go if import interface map package range "
     "return "
     "select struct switch type var",
     "true false nil int int64 float64 string bool byte rune error", false},
    {"java kotlin kt csharp cs c# swift scala dart php", SLASH_COMMENTS, "\"'",
     "abstract break case catch class const continue def default do else enum extends final finally for "
     "foreach "
     "fun func function if implements import in interface let namespace new override package private "
     "protected "
     "public return static struct switch throw throws try using val var when while",
     "true false null nil this int long double float boolean bool char void string String", false},
    {"sh bash zsh shell console", HASH_COMMENTS, "\"'",
     "case do done elif else esac export fi for function if in local return then until while",
     "cd echo exit printf read set source sudo test", false},
    {"ruby rb", HASH_COMMENTS, "\"'",
     "begin case class def do else elsif end ensure for if in module require rescue return unless when while "
     "yield",
     "true false nil self", false},
    {"lua", "--", NULL, NULL, "\"'",
     "and break do else elseif end for function if in local not or repeat return then until while",
     "true false nil", false},
    {"sql", "--", "/*", "*/", "\"'",
     "add alter and as asc by create delete desc distinct drop from group having in index inner insert into "
     "is "
     "join key left like limit not on or order primary select set table union update values where with",
     "null true false int integer text varchar date", true},
    {"json jsonl jsonc", SLASH_COMMENTS, "\"", "", "true false null", false},
    {"yaml yml toml ini make makefile dockerfile r", HASH_COMMENTS, "\"", "", "true false null", true},
    {"html xml svg", NULL, "<!--", "-->", "\"", "", "", false},
    {"css scss", NULL, "/*", "*/", "\"'", "", "", false},
};

static bool is_listed(const char *list, const char *word, size_t length, bool ignores_case)
{
    while (*list) {
        size_t listed = strcspn(list, " ");
        if (listed == length && (ignores_case ? strncasecmp : strncmp)(list, word, length) == 0)
            return true;
        list += listed + (list[listed] == ' ');
    }
    return false;
}

static bool starts_with(const char *text, const char *start)
{
    return start && strncmp(text, start, strlen(start)) == 0;
}

static bool is_word_byte(char byte)
{
    return isalnum((unsigned char)byte) || byte == '_' || (unsigned char)byte >= 0x80;
}

static size_t length_through(const char *text, size_t skipped, const char *end)
{
    const char *found = strstr(text + skipped, end);
    return found ? (size_t)(found - text) + strlen(end) : strlen(text);
}

static size_t string_length(const char *text)
{
    char triple[] = {*text, *text, *text, '\0'};
    if (starts_with(text, triple))
        return length_through(text, strlen(triple), triple);
    size_t length = 1;
    while (text[length] && text[length] != *text && (text[length] != '\n' || *text == '`'))
        length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length + (text[length] == *text);
}

/* Gives the length of the token at `text`, which `before` precedes. */
static size_t read_token(const language_rules *rules, const char *text, char before, style *ink)
{
    *ink = INK_SOFT | MARK_ITALIC;
    if (starts_with(text, rules->line_comment) && (*text != '#' || isspace((unsigned char)before)))
        return strcspn(text, "\n");
    if (starts_with(text, rules->comment_start))
        return length_through(text, strlen(rules->comment_start), rules->comment_end);
    if (strchr(rules->quotes, *text)) {
        size_t length = string_length(text);
        *ink = text[length] == ':' && !*rules->keywords ? INK_BLUE : INK_GREEN;
        return length;
    }
    *ink = INK_PLAIN;
    if (!is_word_byte(*text) && *text != '#')
        return 1;
    bool is_number = isdigit((unsigned char)*text);
    size_t length = 1;
    while (is_word_byte(text[length]) || (is_number && text[length] == '.'))
        length++;
    bool is_key_or_tag = !*rules->keywords && (text[length] == ':' || before == '<');
    if (is_number)
        *ink = INK_YELLOW;
    else if (is_listed(rules->keywords, text, length, rules->ignores_case))
        *ink = INK_MAGENTA;
    else if (is_listed(rules->values, text, length, rules->ignores_case))
        *ink = INK_CYAN;
    else if (text[length] == '(' || is_key_or_tag)
        *ink = INK_BLUE;
    return length;
}

static void highlight_diff(cell_run *out, const char *code, style base)
{
    while (*code) {
        size_t length = length_through(code, 0, "\n");
        style ink = *code == '+' ? INK_GREEN : *code == '-' ? INK_RED : *code == '@' ? INK_CYAN : INK_PLAIN;
        run_append(out, with_ink(base, ink), code, length);
        code += length;
    }
}

void highlight_code(cell_run *out, const char *language, const char *code, style base)
{
    if (is_listed("diff patch", language, strlen(language), true)) {
        highlight_diff(out, code, base);
        return;
    }
    const language_rules *rules = NULL;
    for (size_t i = 0; i < COUNT_OF(LANGUAGES); i++)
        if (is_listed(LANGUAGES[i].names, language, strlen(language), true))
            rules = &LANGUAGES[i];
    if (!rules) {
        run_append_text(out, base, code);
        return;
    }
    for (const char *at = code; *at;) {
        style ink;
        size_t length = read_token(rules, at, at > code ? at[-1] : '\n', &ink);
        run_append(out, with_ink(base, ink), at, length);
        at += length;
    }
}
