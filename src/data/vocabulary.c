#include "data/vocabulary.h"

#include <string.h>

/* Small enough that natural text of this size yields it. */
static int64_t default_pieces(const Strings *sample)
{
    int64_t bytes = 0;
    for (int64_t i = 0; i < sample->count; i++)
        bytes += (int64_t)strlen(sample->items[i]);
    return bytes >= 15 * MIB ? 32000 : bytes >= MIB ? 8000 : bytes >= 100 * KIB ? 2000 : 500;
}

Tokenizer *vocabulary_train(Corpus *corpus, Settings *settings, Reporter *reporter, Error *err)
{
    AUTO_STRINGS sample = {0};
    if (!corpus_sample(corpus, &sample, reporter, err))
        return NULL;
    if (settings->vocab.size == 0)
        settings_choose(settings, "vocab.size", json_new_integer(default_pieces(&sample)));
    report_note(reporter, "training a vocabulary of %" PRId64 " pieces (vocab.size) on %" PRId64 " documents",
                settings->vocab.size, sample.count);
    bool for_encoder = settings->task != TASK_LM;
    return tokenizer_train(&sample, (int)settings->vocab.size, for_encoder ? (int)settings->vocab.sentinels : 0,
                           for_encoder, err);
}
