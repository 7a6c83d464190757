/* Recursive descent, with Jinja's precedence. Tokens are read on demand, because only the parser knows whether "}}"
 * ends a tag or two dicts. */
#include <ctype.h>
#include <errno.h>

#include "base/words.h"
#include "tokenizer/jinja/syntax.h"

typedef struct {
    Sandbox *box;
    StringView source; /* followed by a NUL */
    int64_t at;
    bool in_loop;
} Parser;

/* ---- Tokens ---- */

static void move_to(Parser *p, int64_t to)
{
    for (; p->at < to; p->at++)
        p->box->line += p->source.bytes[p->at] == '\n';
}

static bool starts_name(char c)
{
    return c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

/* The next name or symbol, or the first character of a literal. It is empty at the end. */
static StringView peek(Parser *p)
{
    static const char *const symbols[] = {"-%}", "+%}", "-}}", "%}", "}}", "==", "!=", "<=", ">=", "//", "**"};
    move_to(p, spaces_after(p->source, p->at));
    const char *next = p->source.bytes + p->at;
    int64_t length = 0;
    while (starts_name(next[length]) || (length > 0 && isdigit((uint8_t)next[length])))
        length++;
    for (size_t i = 0; i < COUNT_OF(symbols) && length == 0; i++)
        length = starts_with(next, symbols[i]) ? (int64_t)strlen(symbols[i]) : 0;
    if (length == 0 && *next)
        character_next(view_part(p->source, p->at, p->source.length), &length);
    sandbox_spend(p->box, length / BYTES_PER_STEP);
    return (StringView){next, length};
}

/* Whether the next token is one of the space-separated `tokens`. */
static bool sees(Parser *p, const char *tokens)
{
    StringView next = peek(p);
    for (size_t length; (length = strcspn(tokens, " ")) > 0; tokens += length + (tokens[length] == ' '))
        if ((int64_t)length == next.length && memcmp(tokens, next.bytes, length) == 0)
            return true;
    return false;
}

static PyValue take(Parser *p)
{
    StringView token = peek(p);
    p->at += token.length;
    return py_view(token, BY_TEMPLATE);
}

static bool accept_token(Parser *p, const char *tokens)
{
    return sees(p, tokens) && take(p).length > 0;
}

__attribute__((noreturn)) static void fail_expecting(Parser *p, const char *expected)
{
    PyValue found = take(p);
    if (found.length == 0)
        sandbox_fail(p->box, "expected %s, but the template ends", expected);
    sandbox_fail(p->box, "expected %s, but found \"%.*s\"", expected, PY_SHOWN(found));
}

static void expect(Parser *p, const char *token)
{
    if (!accept_token(p, token))
        fail_expecting(p, token);
}

static PyValue take_name(Parser *p)
{
    if (!starts_name(*peek(p).bytes))
        fail_expecting(p, "a name");
    return take(p);
}

/* After a backslash. Python keeps one that starts no escape. */
static void take_escape(Parser *p, StringBuilder *text)
{
    static const char letters[] = "ntrabfv\\'\"", meanings[] = "\n\t\r\a\b\f\v\\'\"";
    const char *next = p->source.bytes + p->at, *letter = *next ? strchr(letters, *next) : NULL;
    int hex_digits = *next == 'x' ? 2 : *next == 'u' ? 4 : *next == 'U' ? 8 : 0;
    int octal_digits = (int)min64((int64_t)strspn(next, "01234567"), 3);
    char digits[9] = {0};
    int64_t character = letter ? meanings[letter - letters] : '\\';
    if (hex_digits || octal_digits) {
        strncpy(digits, next + (hex_digits > 0), hex_digits + octal_digits);
        character = strtoll(digits, NULL, hex_digits ? 16 : 8);
    }
    if ((int)strspn(digits, "0123456789abcdefABCDEF") < hex_digits || character >= CODE_POINTS ||
        character >> 11 == 0xd800 >> 11 || *next == 'N')
        sandbox_fail(p->box, "the escape \\%c%s is not supported", *next, digits);
    if (*next != '\n')
        builder_add_character(p->box, text, (int32_t)character, BY_TEMPLATE);
    move_to(p, p->at + (letter || hex_digits || *next == '\n') + hex_digits + octal_digits);
}

/* Neighbouring strings are one. */
static PyValue take_string(Parser *p)
{
    StringBuilder text = {0};
    while (sees(p, "' \"")) {
        const char stops[] = {p->source.bytes[p->at++], '\\', '\0'};
        for (char stop = '\\'; stop == '\\';) {
            int64_t end = p->at + (int64_t)strcspn(p->source.bytes + p->at, stops);
            if (!(stop = p->source.bytes[end]))
                sandbox_fail(p->box, "a string is not closed");
            builder_add(p->box, &text, py_view(view_part(p->source, p->at, end), BY_TEMPLATE));
            move_to(p, end + 1);
            if (stop == '\\')
                take_escape(p, &text);
        }
    }
    return py_view((StringView){builder_string(&text).bytes, text.length}, BY_TEMPLATE);
}

static PyValue take_number(Parser *p, bool may_be_float)
{
    const char *start = peek(p).bytes;
    char *end;
    errno = 0;
    PyValue number = py_int(strtoll(start, &end, 10));
    if (may_be_float && ((*end == '.' && isdigit((uint8_t)end[1])) || (*end | 0x20) == 'e'))
        number = (PyValue){PY_FLOAT, .real = strtod(start, &end)};
    if (errno)
        sandbox_fail(p->box, "a number is out of range");
    p->at += end - start;
    return number;
}

/* ---- Expressions ---- */

static Syntax *node(Parser *p, Syntax syntax)
{
    Syntax *copy = sandbox_allocate(p->box, sizeof syntax);
    *copy = syntax;
    copy->line = p->box->line;
    return copy;
}

static Syntax *constant(Parser *p, PyValue value)
{
    return node(p, (Syntax){EXPR_CONSTANT, .value = value});
}

static Syntax *parse_expression(Parser *p);

/* Items with commas between them, up to and including `closer`. */
static Syntax *parse_list(Parser *p, Syntax *(*parse_item)(Parser *), const char *closer)
{
    Syntax *first = NULL;
    for (Syntax **link = &first; *peek(p).bytes != *closer;) {
        for (*link = parse_item(p); *link;)
            link = &(*link)->next;
        if (!accept_token(p, ",") && *peek(p).bytes != *closer)
            fail_expecting(p, closer);
    }
    p->at++;
    return first;
}

/* One item, or a tuple without brackets. */
static Syntax *parse_tuple(Parser *p, Syntax *(*parse_item)(Parser *))
{
    Syntax *first = parse_item(p);
    if (!sees(p, ","))
        return first;
    for (Syntax *last = first; accept_token(p, ",") && !sees(p, ") %} -%} }} -}}"); last = last->next)
        last->next = parse_item(p);
    return node(p, (Syntax){EXPR_TUPLE, .a = first});
}

static Syntax *parse_dict_item(Parser *p)
{
    Syntax *key = parse_expression(p);
    expect(p, ":");
    key->next = parse_expression(p);
    return key;
}

static Syntax *parse_argument(Parser *p)
{
    Syntax *argument = parse_expression(p);
    if (argument->kind != EXPR_NAME || !accept_token(p, "="))
        return argument;
    return node(p, (Syntax){EXPR_KEYWORD, .value = argument->value, parse_expression(p)});
}

static Syntax *parse_arguments(Parser *p)
{
    return accept_token(p, "(") ? parse_list(p, parse_argument, ")") : NULL;
}

static Syntax *parse_primary(Parser *p)
{
    if (sees(p, "' \""))
        return constant(p, take_string(p));
    if (isdigit((uint8_t)*peek(p).bytes))
        return constant(p, take_number(p, true));
    if (sees(p, "true True false False"))
        return constant(p, py_bool(take(p).length == 4));
    if (accept_token(p, "none None"))
        return constant(p, (PyValue){.type = PY_NONE});
    if (accept_token(p, "["))
        return node(p, (Syntax){EXPR_LIST, .a = parse_list(p, parse_expression, "]")});
    if (accept_token(p, "{"))
        return node(p, (Syntax){EXPR_DICT, .a = parse_list(p, parse_dict_item, "}")});
    if (starts_name(*peek(p).bytes))
        return node(p, (Syntax){EXPR_NAME, .value = take(p)});
    if (!accept_token(p, "("))
        fail_expecting(p, "a value");
    Syntax *inner = sees(p, ")") ? node(p, (Syntax){.kind = EXPR_TUPLE}) : parse_tuple(p, parse_expression);
    expect(p, ")");
    return inner;
}

static Syntax *parse_bound(Parser *p, bool may_be_given)
{
    return may_be_given && !sees(p, ": ]") ? parse_expression(p) : constant(p, (PyValue){.type = PY_NONE});
}

static Syntax *parse_subscript(Parser *p, Syntax *object)
{
    Syntax *start = parse_bound(p, true);
    if (accept_token(p, ":")) {
        start->next = parse_bound(p, true);
        start->next->next = parse_bound(p, accept_token(p, ":"));
    }
    expect(p, "]");
    return node(p, (Syntax){start->next ? EXPR_SLICE : EXPR_ITEM, .a = object, start});
}

static Syntax *parse_postfix(Parser *p, Syntax *value)
{
    while (sees(p, "( [ .")) {
        if (sees(p, "("))
            value = node(p, (Syntax){EXPR_CALL, .a = value, parse_arguments(p)});
        else if (*take(p).bytes == '[')
            value = parse_subscript(p, value);
        else if (isdigit((uint8_t)*peek(p).bytes))
            value = node(p, (Syntax){EXPR_ITEM, .a = value, constant(p, take_number(p, false))});
        else
            value = node(p, (Syntax){EXPR_ATTRIBUTE, .value = take_name(p), value});
    }
    return value;
}

static Syntax *negated_if(Parser *p, bool negated, Syntax *value)
{
    return negated ? node(p, (Syntax){EXPR_NOT, .a = value}) : value;
}

/* A test's only argument needs no brackets: `x is divisibleby 3`. */
static Syntax *parse_filters_and_tests(Parser *p, Syntax *value)
{
    while (sees(p, "| is")) {
        bool is_test = *take(p).bytes == 'i', negated = is_test && accept_token(p, "not");
        value = node(p, (Syntax){is_test ? EXPR_TEST : EXPR_FILTER, .value = take_name(p), value});
        char next = *peek(p).bytes;
        bool is_bare = is_test && (starts_name(next) || isdigit((uint8_t)next) || sees(p, "' \" [ {"));
        value->b = is_bare && !sees(p, "and or if else") ? parse_postfix(p, parse_primary(p)) : parse_arguments(p);
        value = negated_if(p, negated, value);
    }
    return value;
}

static Syntax *parse_unary(Parser *p)
{
    DESCEND(p->box);
    if (!sees(p, "- +"))
        return parse_postfix(p, parse_primary(p));
    Syntax *sign = constant(p, py_int(*take(p).bytes == '-' ? -1 : 1));
    return node(p, (Syntax){EXPR_ARITHMETIC, .value = py_text("*"), sign, parse_unary(p)});
}

static Syntax *parse_arithmetic(Parser *p, size_t level)
{
    static const char *const loosest_first[] = {"+ -", "~", "* / // %"};
    if (level == COUNT_OF(loosest_first))
        return parse_filters_and_tests(p, parse_unary(p));
    Syntax *left = parse_arithmetic(p, level + 1);
    while (sees(p, loosest_first[level])) {
        left = node(p, (Syntax){EXPR_ARITHMETIC, .value = take(p), left});
        left->b = parse_arithmetic(p, level + 1);
    }
    return left;
}

/* a < b < c is a < b and b < c. */
static Syntax *parse_comparison(Parser *p)
{
    DESCEND(p->box);
    if (accept_token(p, "not"))
        return negated_if(p, true, parse_comparison(p));
    Syntax *left = parse_arithmetic(p, 0), *all = NULL;
    while (sees(p, "== != < <= > >= in not")) {
        bool negated = accept_token(p, "not");
        if (negated && !sees(p, "in"))
            fail_expecting(p, "in");
        Syntax *test = node(p, (Syntax){EXPR_TEST, .value = take(p), left});
        left = test->b = parse_arithmetic(p, 0);
        test = negated_if(p, negated, test);
        all = all ? node(p, (Syntax){EXPR_AND, .a = all, test}) : test;
    }
    return all ? all : left;
}

static Syntax *parse_and(Parser *p)
{
    Syntax *left = parse_comparison(p);
    while (accept_token(p, "and"))
        left = node(p, (Syntax){EXPR_AND, .a = left, parse_comparison(p)});
    return left;
}

static Syntax *parse_or(Parser *p)
{
    Syntax *left = parse_and(p);
    while (accept_token(p, "or"))
        left = node(p, (Syntax){EXPR_OR, .a = left, parse_and(p)});
    return left;
}

static Syntax *parse_expression(Parser *p)
{
    DESCEND(p->box);
    Syntax *value = parse_or(p);
    while (accept_token(p, "if")) {
        value = node(p, (Syntax){EXPR_CONDITIONAL, .a = parse_or(p), value});
        value->c = accept_token(p, "else") ? parse_expression(p) : NULL;
    }
    return value;
}

/* ---- Statements ---- */

/* After a tag, "-" strips all white space. Otherwise a block or comment takes one line break, unless it has "+". */
static void skip_after_tag(Parser *p, char sign, bool is_block)
{
    if (sign == '-')
        move_to(p, spaces_after(p->source, p->at));
    else if (sign != '+' && is_block && p->source.bytes[p->at] == '\n')
        move_to(p, p->at + 1);
}

static void end_tag(Parser *p, bool is_block)
{
    if (!sees(p, is_block ? "%} -%} +%}" : "}} -}}"))
        fail_expecting(p, is_block ? "%}" : "}}");
    skip_after_tag(p, *take(p).bytes, is_block);
}

static void skip_comment(Parser *p)
{
    const char *start = p->source.bytes + p->at, *end = strstr(start, "#}");
    if (!end)
        sandbox_fail(p->box, "a comment is not closed");
    move_to(p, end + 2 - p->source.bytes);
    skip_after_tag(p, end > start ? end[-1] : '\0', true);
}

/* Moves past the text and the start of the next tag, whose second character is `*tag`, or NUL at the end. Before a tag,
 * "-" strips all white space. Otherwise a block or comment takes its indentation, unless it has "+". */
static StringView take_text(Parser *p, char *tag)
{
    const char *bytes = p->source.bytes;
    int64_t start = p->at, end = start;
    while (bytes[end] && !(bytes[end] == '{' && bytes[end + 1] && strchr("{%#", bytes[end + 1])))
        end++;
    *tag = bytes[end] ? bytes[end + 1] : '\0';
    char sign = *tag && (bytes[end + 2] == '-' || bytes[end + 2] == '+') ? bytes[end + 2] : '\0';
    move_to(p, end + (*tag ? 2 : 0) + (sign != '\0'));

    StringView text = view_part(p->source, start, end);
    int64_t blank = start + spaces_before(text, text.length), line = end;
    while (line > blank && bytes[line - 1] != '\n')
        line--;
    bool is_indented = *tag && *tag != '{' && !sign && (line == 0 || bytes[line - 1] == '\n');
    return view_part(p->source, start, sign == '-' ? blank : is_indented ? line : end);
}

static Syntax *parse_statement(Parser *p);

/* Up to a block tag that starts with one of `closers`, which is then the next token. NULL means the template's end. */
static Syntax *parse_statements(Parser *p, const char *closers)
{
    DESCEND(p->box);
    Syntax *first = NULL;
    for (Syntax **link = &first;;) {
        char tag;
        StringView text = take_text(p, &tag);
        if (text.length > 0) {
            *link = node(p, (Syntax){STATEMENT_PRINT, .a = constant(p, py_view(text, BY_TEMPLATE))});
            link = &(*link)->next;
        }
        if (!tag && closers)
            fail_expecting(p, strstr(closers, "end"));
        if (!tag || (tag == '%' && closers && sees(p, closers)))
            return first;
        if (tag == '#') {
            skip_comment(p);
            continue;
        }
        *link =
            tag == '%' ? parse_statement(p) : node(p, (Syntax){STATEMENT_PRINT, .a = parse_tuple(p, parse_expression)});
        link = &(*link)->next;
        end_tag(p, tag == '%');
    }
}

/* From the end of the tag that opens it. */
static Syntax *parse_body(Parser *p, const char *closers, bool in_loop)
{
    bool outer = p->in_loop;
    end_tag(p, true);
    p->in_loop = in_loop;
    Syntax *statements = parse_statements(p, closers);
    p->in_loop = outer;
    return statements;
}

static Syntax *parse_if(Parser *p)
{
    DESCEND(p->box);
    Syntax *branch = node(p, (Syntax){STATEMENT_IF, .a = parse_expression(p)});
    branch->b = parse_body(p, "elif else endif", p->in_loop);
    if (accept_token(p, "elif"))
        branch->c = parse_if(p);
    else if (accept_token(p, "else"))
        branch->c = parse_body(p, "endif", p->in_loop);
    return branch;
}

static Syntax *parse_target(Parser *p)
{
    return parse_postfix(p, parse_primary(p));
}

static Syntax *parse_for(Parser *p)
{
    Syntax *loop = node(p, (Syntax){STATEMENT_FOR, .a = parse_tuple(p, parse_target)});
    expect(p, "in");
    loop->a->next = parse_tuple(p, parse_or);
    loop->a->next->next = accept_token(p, "if") ? parse_expression(p) : NULL;
    loop->b = parse_body(p, "else endfor", true);
    loop->c = accept_token(p, "else") ? parse_body(p, "endfor", p->in_loop) : NULL;
    return loop;
}

static Syntax *parse_set(Parser *p)
{
    Syntax *set = node(p, (Syntax){STATEMENT_SET, .a = parse_tuple(p, parse_target)});
    if (accept_token(p, "=")) {
        set->b = parse_tuple(p, parse_expression);
        return set;
    }
    Syntax *capture = node(p, (Syntax){.kind = EXPR_CAPTURE});
    set->b = parse_filters_and_tests(p, capture);
    capture->a = parse_body(p, "endset", false);
    take(p);
    return set;
}

static Syntax *parse_parameter(Parser *p)
{
    Syntax *parameter = node(p, (Syntax){EXPR_KEYWORD, .value = take_name(p)});
    parameter->a = accept_token(p, "=") ? parse_expression(p) : NULL;
    return parameter;
}

static Syntax *parse_macro(Parser *p)
{
    Syntax *macro = node(p, (Syntax){STATEMENT_MACRO, .value = take_name(p)});
    expect(p, "(");
    macro->a = parse_list(p, parse_parameter, ")");
    macro->b = parse_body(p, "endmacro", false);
    return macro;
}

static Syntax *parse_generation(Parser *p)
{
    Syntax *text = node(p, (Syntax){EXPR_CAPTURE, .a = parse_body(p, "endgeneration", false)});
    return node(p, (Syntax){STATEMENT_PRINT, .a = text});
}

/* Stops before the end of its last tag. */
static Syntax *parse_statement(Parser *p)
{
    static const struct {
        const char *name;
        Syntax *(*parse)(Parser *);
    } blocks[] = {{"if", parse_if}, {"for", parse_for}, {"macro", parse_macro}, {"generation", parse_generation}};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (accept_token(p, blocks[i].name)) {
            Syntax *block = blocks[i].parse(p);
            take(p); /* endif and the like */
            return block;
        }
    if (accept_token(p, "set"))
        return parse_set(p);
    if (p->in_loop && sees(p, "break continue"))
        return node(p, (Syntax){.kind = *take(p).bytes == 'b' ? STATEMENT_BREAK : STATEMENT_CONTINUE});
    PyValue name = take_name(p);
    sandbox_fail(p->box, "{%% %.*s %%} is not supported here", PY_SHOWN(name));
}

/* Jinja reads any line break as \n, and drops the last one. */
static void parse_template(Sandbox *box, void *source)
{
    StringView given = view_of(source);
    if (given.length > JINJA_MAX_SOURCE)
        sandbox_fail(box, "a template may be at most %s long", human_bytes(JINJA_MAX_SOURCE).text);
    if (!characters_valid(given))
        sandbox_fail(box, "the template is not UTF-8");
    char *text = sandbox_allocate(box, given.length + 1);
    int64_t length = 0;
    for (const char *c = source; *c; c++)
        if (c[0] != '\r' || c[1] != '\n')
            text[length++] = *c == '\r' ? '\n' : *c;
    if (length > 0 && text[length - 1] == '\n')
        text[--length] = '\0';
    ((Jinja *)box)->statements = parse_statements(&(Parser){box, .source = {text, length}}, NULL);
}

Jinja *jinja_parse(const char *source, Error *err)
{
    AUTO(Jinja) *jinja = NEW(Jinja);
    jinja->box.line = 1;
    return sandbox_run(&jinja->box, parse_template, (void *)source, err) ? TAKE(jinja) : NULL;
}

void jinja_free(Jinja *jinja)
{
    sandbox_free(&jinja->box);
    free(jinja);
}
