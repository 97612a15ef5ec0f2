/* Edit distance, in which case is ignored and swapping two neighbours is one edit. */
#include "base/spelling.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/array.h"

enum {
    MAX_WORD_BYTES = 63,
    LETTERS_PER_EDIT = 3
};

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

static int edit_distance(const char *a, const char *b)
{
    size_t a_length = strlen(a);
    size_t b_length = strlen(b);
    if (a_length > MAX_WORD_BYTES || b_length > MAX_WORD_BYTES)
        return INT_MAX;
    unsigned char costs[MAX_WORD_BYTES + 1][MAX_WORD_BYTES + 1] = {0};
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            int cost = (int)MAX(i, j);
            if (i > 0 && j > 0)
                cost = MIN(MIN(costs[i - 1][j], costs[i][j - 1]) + 1,
                           costs[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                cost = MIN(cost, costs[i - 2][j - 2] + 1);
            costs[i][j] = (unsigned char)cost;
        }
    }
    return costs[a_length][b_length];
}

void spelling_offer(spelling_search *search, const char *candidate)
{
    int distance = edit_distance(search->word, candidate);
    int allowed = MAX((int)strlen(candidate) / LETTERS_PER_EDIT, 1);
    if (distance <= allowed && (!search->nearest || distance < search->distance)) {
        search->nearest = candidate;
        search->distance = distance;
    }
}
