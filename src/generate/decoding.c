#include "generate/decoding.h"

#include "config/table.h"

/* As in transformers. */
enum { DEFAULT_NEW_TOKENS = 20, DEFAULT_TOP_K = 50 };

static bool is_set(const Settings *settings, const char *key)
{
    return setting_slot(settings, setting_find(key))->value != NULL;
}

/* Setting temperature, top_k or top_p turns sampling on. */
static Sampling sampling_of(const Settings *settings)
{
    bool has_top_k = is_set(settings, "generate.top_k"), has_top_p = is_set(settings, "generate.top_p");
    double usual_temperature = has_top_k || has_top_p ? 1 : 0;
    return (Sampling){
        .temperature = is_set(settings, "generate.temperature") ? settings->generate.temperature : usual_temperature,
        .top_k = has_top_k ? settings->generate.top_k : DEFAULT_TOP_K,
        .top_p = has_top_p ? settings->generate.top_p : 1,
        .seed = settings->seed,
    };
}

bool decoding_from_settings(const Settings *settings, Decoding *decoding, Error *err)
{
    *decoding = (Decoding){
        .max_new_tokens = settings->generate.max_new_tokens ? settings->generate.max_new_tokens : DEFAULT_NEW_TOKENS,
        .beams = (int)settings->generate.num_beams,
        .sampling = sampling_of(settings),
    };
    return decoding->beams == 1 || decoding->sampling.temperature == 0 ||
           refuse(err,
                  "generate.num_beams=%d searches, and generate.temperature, .top_k and .top_p sample; choose one "
                  "or the other",
                  decoding->beams);
}
