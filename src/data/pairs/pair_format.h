/* What the settings say about the columns that make a pair's source and its target. */
#pragma once

#include "config/settings.h"
#include "data/pairs/glue.h"
#include "data/pairs/template.h"

/* With neither, a known layout or a usual column name decides. */
typedef struct {
    const char *column, *template;
} Wording;

typedef struct {
    Wording source, target;
    bool source_is_prompt;      /* the model has no encoder, so a known layout ends its source with a line break */
    bool ends_with_newline;     /* in that case, so does any other source */
    bool lacks_targets;         /* only the sources are read */
    const char *model_template; /* that the model was trained with, unless the source has its own; may be NULL */
    const Json *model_targets;  /* the columns that it learnt to write, and which are so no source; may be NULL */
    bool version_1_ids;         /* format version 1 took all of a source for token ids if its first row was */
} PairFormat;

/* A side's name and settings, for messages. */
typedef struct {
    const char *name, *column_key, *template_key;
} Side;
extern const Side SOURCE_SIDE, TARGET_SIDE;

bool wording_is_given(Wording wording);
bool wording_parse(Wording wording, Template *template, Error *err);

/* template_fill(), which here must give at least one text. */
Fill side_fill(const Template *template, const Json *row, const Side *side, Strings *texts, Error *err);

/* The task that the source's template names, or NULL. */
const GlueTask *pair_format_glue(const PairFormat *format);

/* As `data.` or an entry of a list spells them; NULL ends the list. */
extern const char *const pair_format_keys[];

/* Whether `entry`, an object or NULL, says how that side is made. */
bool entry_words_source(const Json *entry);
bool entry_words_target(const Json *entry);

/* What the entry says of each side, or else what the settings do. The text stays theirs. */
PairFormat pair_format(const Settings *settings, const Json *entry);

/* The functions below expect a format that has passed this. */
bool pair_format_check(const PairFormat *format, Error *err);

/* How the settings refer to columns. */
typedef struct {
    bool has_name, has_number;
    bool joins_values;       /* as {tags.*} does */
    char *first_source_name; /* the caller's to free; may be NULL */
} NamedColumns;
NamedColumns pair_format_columns(const PairFormat *format, bool numbers_are_names);

/* Whether the row means to be a pair of ids, sound or not. */
bool is_pre_tokenised(const PairFormat *format, const Json *row);
