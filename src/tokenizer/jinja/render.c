/* Evaluates the tree. As in Jinja, each turn of a loop, each macro call and each captured block has a scope of its own,
 * so only a namespace carries a value out of one. */
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja/syntax.h"

typedef struct Scope {
    PyValue variables; /* a dict */
    struct Scope *outer;
} Scope;

static Scope *scope_within(Sandbox *box, Scope *outer)
{
    Scope *scope = sandbox_allocate(box, sizeof *scope);
    *scope = (Scope){{.type = PY_DICT}, outer};
    return scope;
}

static PyValue variable(Sandbox *box, const Scope *scope, PyValue name)
{
    for (; scope; scope = scope->outer) {
        const PyValue *found = py_lookup(box, scope->variables, name);
        if (found)
            return *found;
    }
    return jinja_function(name);
}

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;
static Flow execute(Sandbox *box, Scope *scope, const Syntax *statements, StringBuilder *out);
static PyValue evaluate(Sandbox *box, Scope *scope, const Syntax *expression);

/* ---- Expressions ---- */

static Arguments evaluate_all(Sandbox *box, Scope *scope, const Syntax *list)
{
    Arguments all = {{.type = PY_LIST}, {.type = PY_DICT}};
    for (; list; list = list->next)
        if (list->kind == EXPR_KEYWORD)
            py_store(box, &all.keywords, list->value, evaluate(box, scope, list->a));
        else
            py_append(box, &all.positional, evaluate(box, scope, list));
    return all;
}

static PyValue collection(Sandbox *box, Scope *scope, const Syntax *expression)
{
    PyValue list = evaluate_all(box, scope, expression->a).positional, dict = {.type = PY_DICT};
    list.type = expression->kind == EXPR_TUPLE ? PY_TUPLE : PY_LIST;
    for (int64_t i = 0; expression->kind == EXPR_DICT && i < list.length; i += 2)
        py_store(box, &dict, list.items[i], list.items[i + 1]);
    return expression->kind == EXPR_DICT ? dict : list;
}

static PyValue captured(Sandbox *box, Scope *scope, const Syntax *statements)
{
    StringBuilder out = {0};
    execute(box, scope, statements, &out);
    return builder_string(&out);
}

static PyValue call_macro(Sandbox *box, PyValue macro, Arguments arguments)
{
    Scope *scope = scope_within(box, macro.scope);
    int64_t i = 0, unused = arguments.positional.length + arguments.keywords.length;
    for (const Syntax *parameter = macro.macro->a; parameter; parameter = parameter->next, i++) {
        const PyValue *given = i < arguments.positional.length ? &arguments.positional.items[i]
                                                               : py_lookup(box, arguments.keywords, parameter->value);
        py_store(box, &scope->variables, parameter->value, given ? *given : evaluate(box, scope, parameter->a));
        unused -= given != NULL;
    }
    if (unused > 0)
        sandbox_fail(box, "the macro \"%.*s\" is given an argument that it lacks", PY_SHOWN(macro.macro->value));
    return captured(box, scope, macro.macro->b);
}

/* An expression that needs all of its operands: `a`, and then the list `b`. */
static PyValue apply(Sandbox *box, Scope *scope, const Syntax *expression)
{
    PyValue a = evaluate(box, scope, expression->a), name = expression->value;
    Arguments arguments = evaluate_all(box, scope, expression->b);
    const PyValue *b = arguments.positional.items;
    box->line = expression->line;
    switch (expression->kind) {
    case EXPR_ATTRIBUTE:
        return jinja_attribute(box, a, name);
    case EXPR_CALL:
        return a.type == PY_MACRO ? call_macro(box, a, arguments) : jinja_call(box, a, arguments);
    case EXPR_FILTER:
        return jinja_filter(box, name, a, arguments);
    case EXPR_TEST:
        return py_bool(jinja_test(box, name, a, arguments));
    case EXPR_NOT:
        return py_bool(!py_truth(a));
    default:
        assert(b);
        return expression->kind == EXPR_ITEM    ? jinja_item(box, a, b[0])
               : expression->kind == EXPR_SLICE ? py_slice(box, a, b[0], b[1], b[2])
                                                : py_arithmetic(box, py_as_view(box, name), a, b[0]);
    }
}

/* NULL is undefined. */
static PyValue evaluate(Sandbox *box, Scope *scope, const Syntax *expression)
{
    DESCEND(box);
    if (!expression)
        return (PyValue){0};
    const Syntax *a = expression->a;
    switch (expression->kind) {
    case EXPR_CONSTANT:
        return expression->value;
    case EXPR_NAME:
        return variable(box, scope, expression->value);
    case EXPR_LIST:
    case EXPR_TUPLE:
    case EXPR_DICT:
        return collection(box, scope, expression);
    case EXPR_AND:
    case EXPR_OR: {
        PyValue left = evaluate(box, scope, a);
        return py_truth(left) == (expression->kind == EXPR_OR) ? left : evaluate(box, scope, expression->b);
    }
    case EXPR_CONDITIONAL:
        return evaluate(box, scope, py_truth(evaluate(box, scope, a)) ? expression->b : expression->c);
    case EXPR_CAPTURE:
        return captured(box, scope_within(box, scope), a);
    default:
        return apply(box, scope, expression);
    }
}

/* ---- Statements ---- */

static void assign(Sandbox *box, Scope *scope, const Syntax *target, PyValue value)
{
    if (target->kind == EXPR_NAME) {
        py_store(box, &scope->variables, target->value, value);
    } else if (target->kind == EXPR_TUPLE) {
        PyValue list = py_list(box, value);
        int64_t i = 0;
        for (target = target->a; target && i < list.length; target = target->next)
            assign(box, scope, target, list.items[i++]);
        if (target || i < list.length)
            sandbox_fail(box, "the number of names is not the number of values");
    } else {
        PyValue namespace = target->kind == EXPR_ATTRIBUTE ? evaluate(box, scope, target->a) : (PyValue){0};
        if (namespace.type != PY_NAMESPACE)
            sandbox_fail(box, "only a name, or an attribute of a namespace, can be set");
        py_store(box, namespace.items, target->value, value);
    }
}

static Flow run_loop(Sandbox *box, Scope *scope, const Syntax *statement, StringBuilder *out)
{
    const Syntax *target = statement->a, *iterable = target->next, *condition = iterable->next;
    PyValue all = py_list(box, evaluate(box, scope, iterable)), loop = {.type = PY_LOOP};
    Scope *testing = scope_within(box, scope);
    for (int64_t i = 0; i < all.length; i++) {
        assign(box, testing, target, all.items[i]);
        if (!condition || py_truth(evaluate(box, testing, condition)))
            py_append(box, &loop, all.items[i]);
    }
    for (Flow flow = FLOW_ON; loop.index < loop.length && flow != FLOW_BREAK; loop.index++) {
        Scope *inner = scope_within(box, scope);
        assign(box, inner, target, loop.items[loop.index]);
        py_store(box, &inner->variables, py_text("loop"), loop);
        flow = execute(box, inner, statement->b, out);
    }
    return loop.length > 0 ? FLOW_ON : execute(box, scope_within(box, scope), statement->c, out);
}

static Flow execute(Sandbox *box, Scope *scope, const Syntax *statements, StringBuilder *out)
{
    DESCEND(box);
    Flow flow = FLOW_ON;
    for (const Syntax *s = statements; s && flow == FLOW_ON; s = s->next) {
        box->line = s->line;
        switch (s->kind) {
        case STATEMENT_PRINT:
            builder_add(box, out, py_str(box, evaluate(box, scope, s->a)));
            break;
        case STATEMENT_IF:
            flow = execute(box, scope, py_truth(evaluate(box, scope, s->a)) ? s->b : s->c, out);
            break;
        case STATEMENT_FOR:
            flow = run_loop(box, scope, s, out);
            break;
        case STATEMENT_SET:
            assign(box, scope, s->a, evaluate(box, scope, s->b));
            break;
        case STATEMENT_MACRO:
            py_store(box, &scope->variables, s->value, (PyValue){PY_MACRO, .macro = s, .scope = scope});
            break;
        default:
            flow = s->kind == STATEMENT_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
        }
    }
    return flow;
}

/* ---- A whole template ---- */

static Scope *global_scope(Sandbox *box, const JinjaVariables *variables)
{
    Scope *scope = scope_within(box, NULL);
    if (json_kind(variables->special_tokens) == JSON_OBJECT)
        scope->variables = py_from_json(box, variables->special_tokens, BY_TEMPLATE);
    PyValue messages = {.type = PY_LIST};
    for (int32_t i = 0; i < variables->message_count; i++) {
        PyValue message = py_from_json(box, json_at(variables->messages, i), BY_MESSAGE + i);
        PyValue *role = message.type == PY_DICT ? py_lookup(box, message, py_text("role")) : NULL;
        if (role)
            role->author = BY_TEMPLATE;
        py_append(box, &messages, message);
    }
    py_store(box, &scope->variables, py_text("messages"), messages);
    py_store(box, &scope->variables, py_text("tools"), py_from_json(box, variables->tools, BY_TOOLS));
    py_store(box, &scope->variables, py_text("documents"), (PyValue){.type = PY_NONE});
    py_store(box, &scope->variables, py_text("add_generation_prompt"), py_bool(variables->add_generation_prompt));
    return scope;
}

typedef struct {
    const Jinja *jinja;
    const JinjaVariables *variables;
    StringBuilder out;
} Job;

static void render(Sandbox *box, void *argument)
{
    Job *job = argument;
    execute(box, global_scope(box, job->variables), job->jinja->statements, &job->out);
}

bool jinja_render(const Jinja *jinja, const JinjaVariables *variables, Rendering *out, Error *err)
{
    __attribute__((cleanup(sandbox_free))) Sandbox box = {.line = 1};
    Job job = {jinja, .variables = variables};
    if (!sandbox_run(&box, render, &job, err))
        return false;
    out->text.count = out->authors.count = 0;
    buffer_append(&out->text, job.out.bytes, job.out.length);
    ids_append(&out->authors, job.out.authors, job.out.length);
    return true;
}

void rendering_free(Rendering *rendering)
{
    free(rendering->text.items);
    free(rendering->authors.items);
}
