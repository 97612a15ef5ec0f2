/* Sorting measurements, for their medians and percentiles. */
#ifndef STOKER_BASE_SORT_H
#define STOKER_BASE_SORT_H

/* For qsort(), over doubles. */
static inline int doubles_ascending(const void *first, const void *second)
{
    double a = *(const double *)first;
    double b = *(const double *)second;
    return (a > b) - (a < b);
}

#endif
