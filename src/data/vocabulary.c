#include "data/vocabulary.h"

#include "base/words.h"

/* Small enough that natural text of this size yields it. */
static int default_pieces(int64_t bytes)
{
    return bytes >= 15 * MIB ? 32000 : bytes >= MIB ? 8000 : bytes >= 100 * KIB ? 2000 : 500;
}

Tokenizer *vocabulary_train(Corpus *corpus, const Settings *settings, Reporter *reporter, Error *err)
{
    AUTO_STRINGS sample = {0};
    if (!corpus_sample(corpus, &sample, reporter, err))
        return NULL;
    int64_t bytes = 0;
    for (int64_t i = 0; i < sample.count; i++)
        bytes += (int64_t)strlen(sample.items[i]);
    bool is_given = settings->vocab.size > 0, for_encoder = !task_data(settings)->is_causal;
    int pieces = is_given ? (int)settings->vocab.size : default_pieces(bytes);
    int sentinels = for_encoder ? (int)settings->vocab.sentinels : 0;
    report_note(reporter, "training a vocabulary of %s%d pieces (vocab.size) on %s of text", is_given ? "" : "up to ",
                pieces, human_bytes((double)bytes).text);
    return (is_given ? tokenizer_train : tokenizer_train_up_to)(&sample, pieces, sentinels, for_encoder, err);
}
