/* The console's Markdown, wrapping and key decoding, on chosen and on random input. */
#include <locale.h>
#include <stdio.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/utf8.h"
#include "tests/unit/check.h"
#include "tui/console/block.h"
#include "tui/console/screen/keys.h"
#include "tui/console/text/markdown.h"

static void append_span(buffer *out, cell_span span)
{
    for (size_t i = 0; i < span.count; i++) {
        char bytes[UTF8_MAX_BYTES];
        buffer_append(out, bytes, utf8_encode(span.cells[i].character, bytes));
    }
    while (out->length > 0 && out->data[out->length - 1] == ' ')
        buffer_truncate(out, out->length - 1);
    buffer_append_byte(out, '\n');
}

static void append_lines(buffer *out, const text_lines *lines)
{
    for (int i = 0; i < lines->count; i++)
        append_span(out, lines_get(lines, i));
}

static void assert_renders(const char *source, int width, const char *expected)
{
    text_lines lines = {0};
    buffer text = {0};
    markdown_render(&lines, source, strlen(source), 0, width);
    append_lines(&text, &lines);
    assert_string_equal(buffer_text(&text), expected);
    buffer_free(&text);
    lines_free(&lines);
}

static void test_blocks(void **state)
{
    (void)state;
    assert_renders("one two three four", 9, "one two\nthree\nfour\n");
    assert_renders("abcdefghijk", 4, "abcd\nefgh\nijk\n");
    assert_renders("x海風🦩e\xcc\x81", 4, "x海\n風🦩\ne\xcc\x81\n");
    assert_renders("9. nine wraps here\n10. ten\n    - in\n\nafter", 14,
                   "9. nine wraps\n   here\n10. ten\n    ◦ in\n\nafter\n");
    assert_renders("- a\n\n- b\n-\n", 9, "• a\n\n• b\n\n•\n");
    assert_renders("- [x] done\n- [ ] not", 20, "[✓] done\n[ ] not\n");
    assert_renders("> a\n>\n> b\n\n---", 6, "▎ a\n▎\n▎ b\n\n──────\n");
    assert_renders("```\n\ta  b\n\n0123456789", 9, "     a  b\n\n 01234567\n 89\n");
    assert_renders("<b>a</b> &lt; &#x1b; &odd; \x1b", 40, "<b>a</b> < &#x1b; &odd; ␛\n");
    assert_renders("<https://a.b> [c](d)", 40, "https://a.b c (d)\n");
}

static void test_tables_shrink_and_then_become_lists(void **state)
{
    (void)state;
    const char *source = "| n | words |\n|--:|---|\n| 10 | long enough to wrap |";
    assert_renders(source, 20,
                   "╭────┬─────────────╮\n"
                   "│  n │ words       │\n"
                   "├────┼─────────────┤\n"
                   "│ 10 │ long enough │\n"
                   "│    │ to wrap     │\n"
                   "╰────┴─────────────╯\n");
    assert_renders(source, 13, "n: 10\nwords: long\nenough to\nwrap\n");
}

static void test_loosely_written_tables(void **state)
{
    (void)state;
#define TABLE "╭───┬───╮\n│ a │ b │\n├───┼───┤\n│ - │ - │\n╰───┴───╯\n"
    assert_renders("Here:\n| a | b |\n|---|---|\n| - | - |", 20, "Here:\n\n" TABLE);
    assert_renders("| a | b |\n|:--|--|\n| - | - |", 20, TABLE);
    assert_renders("Here:\r\na | b\r\n- | -\r\n| - | - |\r\n", 20, "Here:\n\n" TABLE);
    assert_renders("a|b\n-|-\n|-|-|\n```\nx\n```", 20, TABLE "\n x\n");
    assert_renders("```\nx\na|b\n-|-\n```", 20, " x\n a|b\n -|-\n");
    assert_renders("    x\n    a|b\n    -|-", 20, " x\n a|b\n -|-\n");
}

static void test_maths_stays_as_written(void **state)
{
    (void)state;
    static const char *const formulas[] = {"2*3*4 = 24\n",
                                           "x**2 + y**2\n",
                                           "$a*b*c$ and $(a)*(b)*(c)$\n",
                                           "\\(\\pi r^2\\)\n",
                                           "\\[ x_1 = \\{a\\} \\\\ y \\]\n",
                                           "$$\na \\\\\n- b\n=\n[c](d) &lt;\n$$\n"};
    for (size_t i = 0; i < COUNT_OF(formulas); i++)
        assert_renders(formulas[i], 40, formulas[i]);
    assert_renders("**$a_1$** *b* **C**at \\*", 40, "$a_1$ b Cat *\n");
    assert_renders("$5 or *less*, $6 or **more**, \\$7", 40, "$5 or less, $6 or more, $7\n");
    assert_renders("`a*b` `$c` *d* `e$`\n```\n$f_1$*g\n```", 40, "a*b $c d e$\n\n $f_1$*g\n");
    assert_renders("[a](http://b?c*d&e)", 40, "a (http://b?c*d&e)\n");
}

/* Every line fits, and a reply that streamed in looks as it would have whole. */
static void test_spans_that_md4c_leaves_twice(void **state)
{
    (void)state;
    static const char source[] = "[](~)~* plain";
    text_lines lines = {0};
    markdown_render(&lines, source, strlen(source), 0, 80);
    assert_int_equal(lines.cells.cells[lines.cells.count - 1].look, INK_PLAIN);
    lines_free(&lines);
}

static void test_random_markdown(void **state)
{
    (void)state;
    static const char *const pieces[] = {"word ",
                                         "海風",
                                         "\n",
                                         "\n\n",
                                         "\n\nText ",
                                         "\n- ",
                                         "\n  1. ",
                                         "\n> ",
                                         "\n# ",
                                         "**",
                                         "`",
                                         "\t",
                                         "\n```c\n",
                                         "\n```\n",
                                         "\"",
                                         "/* ",
                                         "\n|a|b|\n|-|-|\n",
                                         "|",
                                         "$",
                                         "$$",
                                         "\\[",
                                         "\\]",
                                         "\x1b",
                                         "&#0;",
                                         "> > > > > > > > > "};
    for (uint64_t seed = 0; seed < 300; seed++) {
        turn reply = {0};
        block streamed = {.kind = BLOCK_TURN};
        block_context context = {.width = 12 + (int)(seed % 40), .source = &reply, .is_streaming = true};
        for (uint64_t i = 0; i < 40; i++) {
            buffer_append_text(&reply.content, pieces[hash_mix(seed, i) % COUNT_OF(pieces)]);
            block_lay_out(&streamed, &context);
        }
        block whole = {.kind = BLOCK_TURN};
        context.is_streaming = false;
        for (int i = block_lay_out(&whole, &context) - 1; i >= 0; i--)
            require(span_width(block_line(&whole, i)) <= context.width, "seed %d: line %d is too wide",
                    (int)seed, i);
        buffer expected = {0};
        buffer actual = {0};
        append_lines(&expected, &whole.body);
        append_lines(&actual, &streamed.body);
        require(strcmp(buffer_text(&expected), buffer_text(&actual)) == 0,
                "seed %d:\n%s\nstreamed as\n%s\nnot\n%s", (int)seed, reply.content.data, buffer_text(&actual),
                buffer_text(&expected));
        assert_null(strchr(buffer_text(&actual), '\x1b'));
        buffer_free(&expected);
        buffer_free(&actual);
        buffer_free(&reply.content);
        block_free(&streamed);
        block_free(&whole);
    }
}

static void test_keys_are_whole_however_they_arrive(void **state)
{
    (void)state;
    static const char input[] = "é\033[A\033OQ\033[200~a\r\n\033[A\rb\033[201~\033[<65;3;4M\xff\033\r\033]11;"
                                "rgb:ffff/ffff/ffff\033\\\r";
    static const press_kind kinds[] = {
        PRESS_TEXT, PRESS_UP, PRESS_F2, PRESS_PASTE, PRESS_WHEEL_DOWN, PRESS_NEW_LINE, PRESS_LIGHT_BACKGROUND,
        PRESS_ENTER};
    for (size_t step = 1; step < sizeof input; step++) {
        key_reader reader = {0};
        size_t count = 0;
        for (size_t at = 0; at < strlen(input); at += step) {
            keys_feed(&reader, input + at, MIN(step, strlen(input) - at), 0);
            for (key_press key; keys_next(&reader, 0, &key); count++) {
                require(count < COUNT_OF(kinds) && key.kind == kinds[count], "key %zu, in steps of %zu",
                        count, step);
                if (key.kind == PRESS_PASTE)
                    assert_string_equal(key.bytes, "a\n\033[A\nb");
            }
        }
        assert_int_equal(count, COUNT_OF(kinds));
        keys_free(&reader);
    }
}

static void test_what_is_held_back_comes_at_its_deadline(void **state)
{
    (void)state;
    key_reader reader = {0};
    key_press key;
    keys_feed(&reader, "\033", 1, 0);
    assert_false(keys_next(&reader, 0, &key));
    assert_true(keys_next(&reader, keys_deadline(&reader), &key) && key.kind == PRESS_ESCAPE);
    keys_feed(&reader, "\033[200~cut", 9, 1);
    assert_false(keys_next(&reader, 1, &key));
    assert_true(keys_next(&reader, keys_deadline(&reader), &key));
    assert_string_equal(key.bytes, "cut");
    keys_free(&reader);
}

int main(void)
{
    setlocale(LC_CTYPE, "C.UTF-8");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_blocks),
        cmocka_unit_test(test_tables_shrink_and_then_become_lists),
        cmocka_unit_test(test_loosely_written_tables),
        cmocka_unit_test(test_maths_stays_as_written),
        cmocka_unit_test(test_spans_that_md4c_leaves_twice),
        cmocka_unit_test(test_random_markdown),
        cmocka_unit_test(test_keys_are_whole_however_they_arrive),
        cmocka_unit_test(test_what_is_held_back_comes_at_its_deadline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
