/* From prompts in text to answers in text, which come in the order of their prompts, each as soon as it can. */
#pragma once

#include "generate/prompt_template.h"
#include "store/model/loaded.h"

typedef struct TextSink TextSink;
struct TextSink {
    /* More of answer `index`, in whole characters. The pieces add up to its text. It may be NULL. */
    void (*piece)(TextSink *self, int64_t index, const char *text);
    /* {"text", "ids", "finish_reason"}, and for a label "probabilities" and "log_likelihoods". It is lent. */
    void (*answer)(TextSink *self, const Json *answer);
};

typedef struct Completer Completer;

/* Everything is borrowed. */
Completer *completer_open(const LoadedModel *loaded, const Settings *settings, TextSink *sink, Reporter *reporter,
                          Error *err);
void completer_close(Completer *self);
DEFINE_AUTO(Completer, completer_close)

/* Queues a prompt: plain text, or under generate.input=jsonl a line of JSON. */
bool completer_add(Completer *self, const char *text, int64_t length, Error *err);
/* Whether more prompts should be queued before these are answered. */
bool completer_has_room(const Completer *self);

/* Answers those that are queued. */
bool completer_run(Completer *self, Error *err);

/* With an empty queue: gives the next prompt, which was refused, an empty answer with "error". */
void completer_skip(Completer *self, const Error *why);
