/* What the subcommands share. Each is one file that defines one Subcommand, and main.c lists them. */
#pragma once

#include "config/settings.h"
#include "dist/mesh.h"

typedef struct {
    const char *const *words; /* what follows the subcommand's name, less the flags */
    int count;
    int literal_count; /* the last words, which came after "--" and are never settings */
    bool json;
    Reporter *reporter; /* writes to standard error */
    Mesh *mesh;         /* of which this process is rank 0 */
} Invocation;

typedef struct {
    const char *name;
    const char *usage;    /* "convert SRC DST [key=value...]"; one form a line */
    const char *summary;  /* one line */
    const char *examples; /* whole commands, one a line */
    Command keys;         /* whose keys --help lists */
    /* Returns the exit status. If that is not 0, main() prints the error, if one was set. */
    int (*run)(const Invocation *call, Error *err);
} Subcommand;

/* Splits the words: those that are key=value become the settings, and the others fill `operands`, in order. Fewer than
 * `least` of those, or more than `most`, is refused with the usage. Operands not given are NULL. */
Settings *cli_parse(const Subcommand *subcommand, const Invocation *call, const char **operands, int least, int most,
                    Error *err);

/* One result on standard output: `object` as a line under --json, else `text` and a newline. */
void cli_result(const Invocation *call, const Json *object, const char *text);

/* Streams an answer to standard output. */
struct TextSink;
void cli_print_piece(struct TextSink *sink, int64_t index, const char *text);

/* train.c. All that a rank other than 0 does, in any subcommand. */
void cli_follow_rank0(Mesh *mesh);

/* For turning a result into text. */
static inline double figure(const Json *result, const char *key)
{
    return json_as_real(json_get(result, key), 0);
}

/* Calls `handle` on `operand`, or without one on each line of standard input, until it fails. */
typedef bool TextHandler(void *context, const char *text, int64_t length, Error *err);
bool cli_each_text(const char *operand, TextHandler *handle, void *context, Error *err);
/* Whether more of standard input can be had without waiting. */
bool cli_has_more_text(void);

extern const Subcommand train_subcommand, eval_subcommand, generate_subcommand, predict_subcommand, chat_subcommand,
    ask_subcommand, convert_subcommand, inspect_subcommand, vocab_subcommand, plan_subcommand, profile_subcommand,
    report_subcommand;
