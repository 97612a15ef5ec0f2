/* Parsing expressions, from the loosest binding to the tightest. */
#include "base/array.h"
#include "chat_templates/jinja/parser.h"

bool parser_sees(const parser *self, const char *word)
{
    return (self->next->kind == TOKEN_NAME || self->next->kind == TOKEN_SYMBOL) &&
           string_is(self->next->text, word);
}

bool parser_take(parser *self, const char *word)
{
    bool is_next = parser_sees(self, word);
    self->next += is_next;
    return is_next;
}

void parser_fail(parser *self, const char *expected)
{
    self->run->line = self->next->line;
    jinja_fail(self->run, "expected %s, found '%.*s'", expected, STRING_FORMAT(self->next->text));
}

void parser_expect(parser *self, const char *word)
{
    if (!parser_take(self, word))
        parser_fail(self, word);
}

string parser_name(parser *self)
{
    if (self->next->kind != TOKEN_NAME)
        parser_fail(self, "a name");
    return self->next++->text;
}

node *node_new(parser *self, node_kind kind)
{
    node *created = jinja_allocate(self->run, 1, sizeof *created);
    created->kind = kind;
    created->line = self->run->line = self->next->line;
    return created;
}

node *node_around(parser *self, node_kind kind, node *child)
{
    node *parent = node_new(self, kind);
    node_add(self, parent, child);
    return parent;
}

void node_add(parser *self, node *parent, node *child)
{
    parent->children = jinja_grow(self->run, parent->children, parent->child_count, sizeof(node *));
    parent->children[parent->child_count++] = child;
}

static node *constant(parser *self, value literal)
{
    node *created = node_new(self, NODE_CONSTANT);
    created->constant = literal;
    return created;
}

node *parse_tuple(parser *self, node *(*parse_item)(parser *self))
{
    node *first = parse_item(self);
    if (!parser_sees(self, ","))
        return first;
    node *tuple = node_around(self, NODE_TUPLE, first);
    while (parser_take(self, ",") && !parser_sees(self, ")") && !parser_sees(self, "}}") &&
           !parser_sees(self, "%}") && !parser_sees(self, "in"))
        node_add(self, tuple, parse_item(self));
    return tuple;
}

/* Whether another item follows in a bracketed list; otherwise it moves past the bracket. */
static bool next_item(parser *self, bool is_first, const char *closing)
{
    if (!is_first && !parser_sees(self, closing))
        parser_expect(self, ",");
    return !parser_take(self, closing);
}

static node *parse_literal(parser *self)
{
    value literal = self->next++->literal;
    if (literal.kind != VALUE_STRING)
        return constant(self, literal);
    while (self->next->literal.kind == VALUE_STRING)
        string_append(self->run, &literal.text, self->next++->literal.text);
    literal.text.block = NULL; /* renderings share it, so none may grow it in place */
    return constant(self, literal);
}

static node *parse_primary(parser *self)
{
    if (self->next->kind == TOKEN_LITERAL)
        return parse_literal(self);
    if (parser_take(self, "true") || parser_take(self, "True"))
        return constant(self, value_boolean(true));
    if (parser_take(self, "false") || parser_take(self, "False"))
        return constant(self, value_boolean(false));
    if (parser_take(self, "none") || parser_take(self, "None"))
        return constant(self, value_none());
    if (self->next->kind == TOKEN_NAME) {
        node *variable = node_new(self, NODE_NAME);
        variable->name = parser_name(self);
        return variable;
    }
    if (parser_take(self, "(")) {
        node *inner =
            parser_sees(self, ")") ? node_new(self, NODE_TUPLE) : parse_tuple(self, parse_expression);
        parser_expect(self, ")");
        return inner;
    }
    bool is_dict = parser_take(self, "{");
    if (!is_dict && !parser_take(self, "["))
        parser_fail(self, "an expression");
    node *collection = node_new(self, is_dict ? NODE_DICT : NODE_LIST);
    while (next_item(self, collection->child_count == 0, is_dict ? "}" : "]")) {
        node_add(self, collection, parse_expression(self));
        if (is_dict) {
            parser_expect(self, ":");
            node_add(self, collection, parse_expression(self));
        }
    }
    return collection;
}

/* From after the opening bracket. */
static node *parse_arguments(parser *self, node *call)
{
    for (bool is_first = true; next_item(self, is_first, ")"); is_first = false) {
        node *wrapper = NULL;
        if (parser_take(self, "*")) {
            wrapper = node_new(self, NODE_SPREAD);
        } else if (parser_take(self, "**")) {
            wrapper = node_new(self, NODE_SPREAD_KEYWORDS);
        } else if (self->next->kind == TOKEN_NAME && string_is(self->next[1].text, "=")) {
            wrapper = node_new(self, NODE_KEYWORD);
            wrapper->name = parser_name(self);
            parser_expect(self, "=");
        }
        if (wrapper)
            node_add(self, wrapper, parse_expression(self));
        node_add(self, call, wrapper ? wrapper : parse_expression(self));
    }
    return call;
}

static node *parse_bound(parser *self)
{
    return parser_sees(self, ":") || parser_sees(self, "]") ? NULL : parse_expression(self);
}

static node *parse_subscript(parser *self, node *owner)
{
    node *access = node_around(self, NODE_ITEM, owner);
    node_add(self, access, parser_sees(self, ":") ? NULL : parse_expression(self));
    if (parser_take(self, ":")) {
        access->kind = NODE_SLICE;
        node_add(self, access, parse_bound(self));
        node_add(self, access, parser_take(self, ":") ? parse_bound(self) : NULL);
    }
    parser_expect(self, "]");
    return access;
}

static node *parse_postfix(parser *self, node *subject)
{
    for (;;) {
        if (parser_take(self, "[")) {
            subject = parse_subscript(self, subject);
        } else if (parser_take(self, "(")) {
            subject = parse_arguments(self, node_around(self, NODE_CALL, subject));
        } else if (!parser_take(self, ".")) {
            return subject;
        } else if (self->next->literal.kind == VALUE_INTEGER) {
            subject = node_around(self, NODE_ITEM, subject);
            node_add(self, subject, parse_literal(self));
        } else {
            subject = node_around(self, NODE_ATTRIBUTE, subject);
            subject->name = parser_name(self);
        }
    }
}

node *parse_filter(parser *self, node *subject)
{
    node *filter = node_around(self, NODE_FILTER, subject);
    filter->name = parser_name(self);
    filter->builtin = builtin_find_filter(filter->name);
    return parser_take(self, "(") ? parse_arguments(self, filter) : filter;
}

static node *parse_test(parser *self, node *subject)
{
    bool is_negated = parser_take(self, "not");
    node *test = node_around(self, NODE_FILTER, subject);
    test->name = parser_name(self);
    test->builtin = builtin_find_test(test->name);
    bool sees_operand = self->next->kind == TOKEN_NAME || self->next->kind == TOKEN_LITERAL ||
                        parser_sees(self, "[") || parser_sees(self, "{");
    if (parser_take(self, "("))
        parse_arguments(self, test);
    else if (sees_operand && !parser_sees(self, "else") && !parser_sees(self, "or") &&
             !parser_sees(self, "and"))
        node_add(self, test, parse_postfix(self, parse_primary(self)));
    return is_negated ? node_around(self, NODE_NOT, test) : test;
}

static node *parse_signed(parser *self)
{
    bool is_negative = parser_take(self, "-");
    if (!is_negative && !parser_take(self, "+"))
        return parse_postfix(self, parse_primary(self));
    jinja_enter(self->run);
    node *sign = node_around(self, NODE_SIGN, parse_signed(self));
    sign->constant = value_integer(is_negative ? -1 : 1);
    jinja_leave(self->run);
    return sign;
}

static node *parse_filtered(parser *self)
{
    node *subject = parse_signed(self);
    for (;;) {
        if (parser_take(self, "|"))
            subject = parse_filter(self, subject);
        else if (parser_take(self, "is"))
            subject = parse_test(self, subject);
        else if (parser_take(self, "("))
            subject = parse_arguments(self, node_around(self, NODE_CALL, subject));
        else
            return subject;
    }
}

/* Each level holds a range of operators. */
static const binary_operator levels[][2] = {{OPERATOR_EQUAL, OPERATOR_NOT_IN},
                                            {OPERATOR_ADD, OPERATOR_SUBTRACT},
                                            {OPERATOR_JOIN, OPERATOR_JOIN},
                                            {OPERATOR_MULTIPLY, OPERATOR_MODULO},
                                            {OPERATOR_POWER, OPERATOR_POWER}};

static bool take_operator(parser *self, size_t level, binary_operator *found)
{
    for (*found = levels[level][0]; *found <= levels[level][1]; ++*found) {
        if (*found == OPERATOR_NOT_IN && parser_sees(self, "not") && string_is(self->next[1].text, "in")) {
            self->next += 2;
            return true;
        }
        if (parser_take(self, operator_spellings[*found]))
            return true;
    }
    return false;
}

static node *parse_level(parser *self, size_t level)
{
    if (level == COUNT_OF(levels))
        return parse_filtered(self);
    node *first = parse_level(self, level + 1);
    node *chain = NULL;
    for (binary_operator operation; take_operator(self, level, &operation);) {
        if (!chain)
            chain = node_around(self, level == 0 ? NODE_COMPARE : NODE_CHAIN, first);
        node *operand = node_around(self, NODE_OPERAND, parse_level(self, level + 1));
        operand->operation = operation;
        node_add(self, chain, operand);
    }
    return chain ? chain : first;
}

static node *parse_not(parser *self)
{
    jinja_enter(self->run);
    node *result =
        parser_take(self, "not") ? node_around(self, NODE_NOT, parse_not(self)) : parse_level(self, 0);
    jinja_leave(self->run);
    return result;
}

static node *parse_and(parser *self)
{
    node *left = parse_not(self);
    while (parser_take(self, "and")) {
        left = node_around(self, NODE_AND, left);
        node_add(self, left, parse_not(self));
    }
    return left;
}

node *parse_or(parser *self)
{
    node *left = parse_and(self);
    while (parser_take(self, "or")) {
        left = node_around(self, NODE_OR, left);
        node_add(self, left, parse_and(self));
    }
    return left;
}

node *parse_expression(parser *self)
{
    jinja_enter(self->run);
    node *result = parse_or(self);
    while (parser_take(self, "if")) {
        result = node_around(self, NODE_CONDITIONAL, result);
        node_add(self, result, parse_or(self));
        node_add(self, result, parser_take(self, "else") ? parse_expression(self) : NULL);
    }
    jinja_leave(self->run);
    return result;
}
