#include "models/tapas/tapas.h"

static const Alias aliases[] = {
    {"cls.predictions.decoder.weight", "tapas.embeddings.word_embeddings.weight"},
    {"cls.predictions.decoder.bias", "cls.predictions.bias"},
    {0},
};

const ImportRules tapas_import_rules = {aliases, .optional_prefix = "tapas."};
