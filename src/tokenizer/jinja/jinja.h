/* The subset of Jinja that chat templates use, set up as transformers does: trim_blocks, lstrip_blocks, break and
 * continue, {% generation %}, tojson, raise_exception and strftime_now.
 *
 * A template comes with a model, so it is not trusted. It can reach nothing but its variables, and its steps, memory,
 * depth and output are limited. Whatever is outside the subset is refused by name.
 *
 * Unlike Jinja, every string remembers who wrote each of its bytes. That is how a turn marker in the template is told
 * from one that a message spells, and how the replies are found in the output. */
#pragma once

#include "base/json.h"

enum { JINJA_MAX_SOURCE = MIB, JINJA_MAX_OUTPUT = 4 * MIB };

/* Immutable, so threads may share one. */
typedef struct Jinja Jinja;

/* Messages start with the line of the template. */
Jinja *jinja_parse(const char *source, Error *err);
void jinja_free(Jinja *jinja);
DEFINE_AUTO(Jinja, jinja_free)

/* Message i is BY_MESSAGE + i. */
typedef int32_t Author;
enum { BY_TEMPLATE, BY_TOOLS, BY_MESSAGE };

typedef struct {
    const Json *messages; /* their roles count as the template's own words */
    int64_t message_count;
    const Json *tools;
    bool add_generation_prompt;
    const Json *special_tokens; /* an object: bos_token and so on */
} JinjaVariables;

typedef struct {
    Buffer text;
    Ids authors; /* of each byte */
} Rendering;

void rendering_free(Rendering *rendering);
#define AUTO_RENDERING __attribute__((cleanup(rendering_free))) Rendering

/* Replaces `out`. */
bool jinja_render(const Jinja *jinja, const JinjaVariables *variables, Rendering *out, Error *err);
