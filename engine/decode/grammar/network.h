/* A compiled grammar: a network of nodes that read bytes, with calls between its rules. Every node that can
 * be reached leads on to a complete text, so a sequence that follows the network never gets stuck. */
#ifndef STOKER_ENGINE_DECODE_GRAMMAR_NETWORK_H
#define STOKER_ENGINE_DECODE_GRAMMAR_NETWORK_H

#include "engine/decode/grammar/grammar.h"

typedef int32_t node_id;

enum {
    DEAD_END = 0,
    RULE_END = 1, /* returns to the caller; with no caller, the text is complete */
    /* A special token is read as this byte, which no text holds, and then its spelling. */
    SPECIAL_TOKEN_BYTE = 0xFF,
    /* Most tokens are plain: at most so many whole characters, none of which JSON must escape. Inside a
     * string they are allowed all at once, without being read. */
    PLAIN_MAX_CHARACTERS = 64,
};

typedef enum {
    NETWORK_DEAD_END,
    NETWORK_RETURN,
    NETWORK_BYTE,  /* one of low..high, then `next` */
    NETWORK_SPLIT, /* `next` or `other` */
    NETWORK_CALL,  /* the rule `other`, then `next` */
    /* Leads to `next`, and says that the plain tokens that fit there are those of up to `low` characters. */
    NETWORK_ROOM,
} network_kind;

typedef struct {
    uint8_t kind;
    uint8_t low;
    uint8_t high;
    node_id next;
    node_id other;
} network_node;

struct grammar {
    const grammar_vocabulary *vocabulary;
    network_node *nodes;
    node_id start;
};

#endif
