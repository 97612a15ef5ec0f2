/* Parsing statements. Blocks that capture their output become expressions, so few kinds are left to run. */
#include "base/array.h"
#include "chat_templates/jinja/parser.h"

static node *parse_body(parser *self);

/* From the end of a tag to the word of the next tag that starts no statement. */
static node *parse_block(parser *self)
{
    parser_take(self, ":");
    parser_expect(self, "%}");
    return parse_body(self);
}

static node *parse_block_until(parser *self, const char *end, bool in_loop)
{
    bool was_in_loop = self->in_loop;
    self->in_loop = in_loop;
    node *body = parse_block(self);
    self->in_loop = was_in_loop;
    if (end)
        parser_expect(self, end);
    return body;
}

static node *parse_target(parser *self)
{
    if (parser_take(self, "(")) {
        jinja_enter(self->run);
        node *inner = parse_tuple(self, parse_target);
        jinja_leave(self->run);
        parser_expect(self, ")");
        return inner;
    }
    node *target = node_new(self, NODE_NAME);
    target->name = parser_name(self);
    if (!parser_take(self, "."))
        return target;
    target = node_around(self, NODE_ATTRIBUTE, target);
    target->name = parser_name(self);
    return target;
}

static node *parse_if(parser *self)
{
    node *choice = node_new(self, NODE_IF);
    do {
        node_add(self, choice, parse_tuple(self, parse_or));
        node_add(self, choice, parse_block(self));
    } while (parser_take(self, "elif"));
    if (parser_take(self, "else")) {
        node_add(self, choice, NULL);
        node_add(self, choice, parse_block(self));
    }
    parser_expect(self, "endif");
    return choice;
}

static node *parse_for(parser *self)
{
    node *loop = node_around(self, NODE_FOR, parse_tuple(self, parse_target));
    parser_expect(self, "in");
    node_add(self, loop, parse_tuple(self, parse_or));
    node_add(self, loop, parser_take(self, "if") ? parse_expression(self) : NULL);
    loop->is_recursive = parser_take(self, "recursive");
    node_add(self, loop, parse_block_until(self, NULL, true));
    node_add(self, loop, parser_take(self, "else") ? parse_block(self) : NULL);
    parser_expect(self, "endfor");
    return loop;
}

/* The filters that follow, applied to what the block writes. */
static node *parse_capture(parser *self, bool starts_with_filter, const char *end)
{
    node *capture = node_new(self, NODE_CAPTURE);
    node *result = starts_with_filter ? parse_filter(self, capture) : capture;
    while (parser_take(self, "|"))
        result = parse_filter(self, result);
    node_add(self, capture, parse_block_until(self, end, false));
    return result;
}

static node *parse_set(parser *self)
{
    node *assignment = node_around(self, NODE_SET, parse_tuple(self, parse_target));
    node_add(self, assignment,
             parser_take(self, "=") ? parse_tuple(self, parse_expression)
                                    : parse_capture(self, false, "endset"));
    return assignment;
}

static node *parse_with(parser *self)
{
    node *block = node_new(self, NODE_WITH);
    while (!parser_sees(self, "%}")) {
        if (block->child_count > 0)
            parser_expect(self, ",");
        node *assignment = node_around(self, NODE_SET, parse_tuple(self, parse_target));
        parser_expect(self, "=");
        node_add(self, assignment, parse_expression(self));
        node_add(self, block, assignment);
    }
    node_add(self, block, parse_block_until(self, "endwith", self->in_loop));
    return block;
}

/* The macro's body is added later. */
static node *parse_parameters(parser *self)
{
    node *macro = node_around(self, NODE_MACRO, NULL);
    if (!parser_take(self, "("))
        return macro;
    while (!parser_take(self, ")")) {
        if (macro->child_count > 1)
            parser_expect(self, ",");
        node *parameter = node_new(self, NODE_KEYWORD);
        parameter->name = parser_name(self);
        node_add(self, parameter, parser_take(self, "=") ? parse_expression(self) : NULL);
        node_add(self, macro, parameter);
    }
    return macro;
}

/* A macro takes surplus arguments, or a caller, only if its body mentions them. */
static void parse_macro_body(parser *self, node *macro, const char *end)
{
    const token *start = self->next;
    macro->children[0] = parse_block_until(self, end, false);
    jinja_spend(self->run, (size_t)(self->next - start));
    for (const token *word = start; word < self->next; word++) {
        macro->reads_varargs |= word->kind == TOKEN_NAME && string_is(word->text, "varargs");
        macro->reads_kwargs |= word->kind == TOKEN_NAME && string_is(word->text, "kwargs");
        macro->reads_caller |= word->kind == TOKEN_NAME && string_is(word->text, "caller");
    }
}

static node *parse_macro(parser *self)
{
    node *target = node_new(self, NODE_NAME);
    target->name = parser_name(self);
    node *macro = parse_parameters(self);
    macro->name = target->name;
    parse_macro_body(self, macro, "endmacro");
    node *assignment = node_around(self, NODE_SET, target);
    node_add(self, assignment, macro);
    return assignment;
}

static node *parse_call(parser *self)
{
    node *caller = parse_parameters(self);
    node *call = parse_expression(self);
    if (call->kind != NODE_CALL)
        parser_fail(self, "a call");
    parse_macro_body(self, caller, "endcall");
    node *argument = node_around(self, NODE_KEYWORD, caller);
    argument->name = caller->name = string_of("caller");
    node_add(self, call, argument);
    return node_around(self, NODE_PRINT, call);
}

static node *parse_filter_block(parser *self)
{
    return node_around(self, NODE_PRINT, parse_capture(self, true, "endfilter"));
}

/* transformers' mark for the assistant's text, which matters only in training. */
static node *parse_generation(parser *self)
{
    return node_around(self, NODE_WITH, parse_block_until(self, "endgeneration", false));
}

/* With no other template to extend, a block just runs. */
static node *parse_named_block(parser *self)
{
    string name = parser_name(self);
    parser_take(self, "scoped");
    node *block = node_around(self, NODE_WITH, parse_block_until(self, "endblock", false));
    parser_take(self, string_terminated(self->run, name));
    return block;
}

static node *parse_print(parser *self)
{
    return node_around(self, NODE_PRINT, parse_expression(self));
}

static node *parse_jump(parser *self)
{
    node *jump = node_new(self, string_is(self->next[-1].text, "break") ? NODE_BREAK : NODE_CONTINUE);
    if (!self->in_loop)
        jinja_fail(self->run, "'%.*s' is outside a loop", STRING_FORMAT(self->next[-1].text));
    return jump;
}

/* NULL if the tag starts no statement, as the end of a block does. */
static node *parse_statement(parser *self)
{
    static const struct {
        const char *word;
        node *(*parse)(parser *self);
    } statements[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"with", parse_with},
        {"macro", parse_macro},
        {"call", parse_call},
        {"filter", parse_filter_block},
        {"generation", parse_generation},
        {"block", parse_named_block},
        {"print", parse_print},
        {"break", parse_jump},
        {"continue", parse_jump},
    };
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        if (parser_take(self, statements[i].word)) {
            jinja_enter(self->run);
            node *statement = statements[i].parse(self);
            jinja_leave(self->run);
            parser_expect(self, "%}");
            return statement;
        }
    }
    return NULL;
}

static node *parse_body(parser *self)
{
    node *body = node_new(self, NODE_BODY);
    while (self->next->kind != TOKEN_END) {
        node *statement;
        if (self->next->kind == TOKEN_DATA) {
            statement = node_around(self, NODE_PRINT, node_new(self, NODE_CONSTANT));
            statement->children[0]->constant = value_string(self->next++->text);
        } else if (parser_take(self, "{{")) {
            statement = node_around(self, NODE_PRINT, parse_tuple(self, parse_expression));
            parser_expect(self, "}}");
        } else {
            parser_expect(self, "{%");
            statement = parse_statement(self);
        }
        if (!statement)
            break;
        node_add(self, body, statement);
    }
    return body;
}

const node *parse_template(jinja_run *run, string source)
{
    parser self = {.run = run, .next = lex_template(run, source)};
    const node *body = parse_body(&self);
    if (self.next->kind != TOKEN_END)
        parser_fail(&self, "a statement");
    return body;
}
