/* Formats numbers, and takes the sting out of control characters. */
#include "tui/format.h"

#include <stdio.h>
#include <time.h>

#include "base/array.h"
#include "base/utf8.h"

enum {
    CONTROL_PICTURES = 0x2400,
    DELETE_PICTURE = 0x2421,
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR
};

static short_text format_scaled(double amount, const char *const units[5], int plain_decimals)
{
    int unit = 0;
    for (; amount >= 999.5 && unit < 4; unit++)
        amount /= 1000;
    short_text out;
    int decimals = amount >= 99.95 || amount == 0 ? 0 : unit == 0 ? plain_decimals : 1;
    snprintf(out.text, sizeof out.text, "%.*f%s", decimals, amount, units[unit]);
    return out;
}

short_text format_bytes(uint64_t bytes)
{
    return format_scaled((double)bytes, (const char *const[]){" B", " kB", " MB", " GB", " TB"}, 0);
}

short_text format_amount(double amount)
{
    return format_scaled(amount, (const char *const[]){"", "k", "M", "B", "T"}, amount < 9.95);
}

short_text format_count(int64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%lld", (long long)count);
    short_text out = {0};
    for (int i = 0, written = 0; i < length; i++) {
        if (i > (count < 0) && (length - i) % 3 == 0)
            out.text[written++] = ',';
        out.text[written++] = digits[i];
    }
    return out;
}

short_text format_counted(int64_t count, const char *noun)
{
    short_text out;
    snprintf(out.text, sizeof out.text, "%s %s%s", format_count(count).text, noun, count == 1 ? "" : "s");
    return out;
}

short_text format_duration(double seconds)
{
    short_text out;
    if (seconds < 0.0009995)
        snprintf(out.text, sizeof out.text, "%.0f µs", seconds * 1e6);
    else if (seconds < 0.9995)
        snprintf(out.text, sizeof out.text, "%.*f ms", seconds < 0.00995, seconds * 1000);
    else if (seconds < MINUTE)
        snprintf(out.text, sizeof out.text, "%.1f s", seconds);
    else if (seconds < HOUR)
        snprintf(out.text, sizeof out.text, "%dm %02ds", (int)seconds / MINUTE, (int)seconds % MINUTE);
    else
        snprintf(out.text, sizeof out.text, "%.1f h", seconds / HOUR);
    return out;
}

short_text format_age(int64_t time_then)
{
    long long seconds = MAX(time(NULL) - time_then, 0);
    short_text out = {"just now"};
    if (seconds >= 2 * DAY)
        snprintf(out.text, sizeof out.text, "%lld days ago", seconds / DAY);
    else if (seconds >= HOUR)
        snprintf(out.text, sizeof out.text, "%lld h ago", seconds / HOUR);
    else if (seconds >= MINUTE)
        snprintf(out.text, sizeof out.text, "%lld min ago", seconds / MINUTE);
    return out;
}

uint32_t harmless_character(uint32_t code_point)
{
    if (code_point < ' ')
        return CONTROL_PICTURES + code_point;
    if (code_point == 0x7F)
        return DELETE_PICTURE;
    bool is_upper_control = code_point >= 0x80 && code_point <= 0x9F;
    bool reorders_text =
        (code_point >= 0x202A && code_point <= 0x202E) || (code_point >= 0x2066 && code_point <= 0x2069);
    return is_upper_control || reorders_text ? UTF8_REPLACEMENT : code_point;
}

void append_harmless(buffer *out, const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        uint32_t code_point;
        size_t size = utf8_decode(text + at, length - at, &code_point);
        if (size == 0)
            code_point = UTF8_REPLACEMENT;
        else if (code_point != '\n' && code_point != '\t')
            code_point = harmless_character(code_point);
        char bytes[UTF8_MAX_BYTES];
        buffer_append(out, bytes, utf8_encode(code_point, bytes));
        at += MAX(size, 1);
    }
}
