/* The connector that keeps blocks in host memory, and behind that on disk. */
#ifndef STOKER_ENGINE_CACHE_TIER_TIER_H
#define STOKER_ENGINE_CACHE_TIER_TIER_H

#include "engine/cache/connector.h"
#include "kernels/backend.h"

typedef struct {
    size_t memory_bytes;
    const char *path; /* or NULL for no disk */
    uint64_t disk_bytes;
    connector_wake *wake;
    void *context;
} tier_options;

kv_connector *tier_open(const backend *target, const tier_options *options, stk_error *err);

#endif
