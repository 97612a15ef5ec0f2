/* Finding what a misspelt word was meant to be. */
#ifndef STOKER_BASE_SPELLING_H
#define STOKER_BASE_SPELLING_H

/* Start from {.word = ...} and offer each candidate. */
typedef struct {
    const char *word;
    const char *nearest; /* NULL unless a candidate was close */
    int distance;
} spelling_search;

void spelling_offer(spelling_search *search, const char *candidate);

#endif
