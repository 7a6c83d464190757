/* Whether pairs are a classification task, and with which labels. */
#pragma once

#include "base/json.h"
#include "data/batch.h"
#include "data/sources/corpus.h"
#include "tokenizer/string_map.h"

/* {0} means that the answers are free text. */
typedef struct {
    const Json *list; /* borrowed; one string is a list with commas */
    bool are_choices; /* each source lists lettered choices, and is answered by a letter */
} LabelSet;

/* As data.labels and a model folder spell it: a list or "choices". NULL, "none" and "auto" give {0}. */
LabelSet label_set_of(const Json *spelling);
bool labels_are_automatic(const Settings *settings);

/* The list's, or the letters. */
Strings label_set_texts(LabelSet set);

/* Refuses a list that is not of two or more different labels. */
bool label_set_check(LabelSet labels, Error *err);

/* Counts targets. {0} is empty. */
typedef struct {
    StringMap texts; /* without the white space around them */
    ARRAY(struct LabelCount) labels;
    int64_t rows;
    int64_t copied;              /* rows whose source holds their label, and not another row's */
    int64_t lettered, explained; /* rows that list choices, and are answered by a letter or by something else */
    int32_t last, before_last;   /* the two labels that were seen most recently */
    bool is_free_text;           /* whatever follows */
} LabelTally;

void label_tally_add(LabelTally *tally, const Answer *pair);
void label_tally_free(LabelTally *tally);
#define AUTO_LABEL_TALLY __attribute__((cleanup(label_tally_free))) LabelTally

/* The spelling of the label set that the rows show, or NULL. A list is sorted. */
Json *label_tally_decide(const LabelTally *tally);

/* That of a prepared corpus's training pairs. Labels that data.labels names are refused if a target is none of them. */
bool label_set_of_corpus(const Corpus *corpus, Json **labels, Error *err);
