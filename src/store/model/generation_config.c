#include "store/model/generation_config.h"

#include "base/files.h"
#include "base/words.h"
#include "models/config.h"

enum { MAX_BYTES = 16 * MIB };

static const char EOS_KEY[] = "eos_token_id";

static bool read_eos(const char *path, Json *config, Error *err)
{
    AUTO(Json) *file = json_read_object(path, MAX_BYTES, err);
    if (!json_get(file, EOS_KEY) || json_same(json_get(file, EOS_KEY), json_get(config, EOS_KEY)))
        return file != NULL;
    ConfigReader reader = {file, .err = err};
    AUTO_FREE Ids ends = {0};
    config_ids(&reader, EOS_KEY, (int)min64(max64(json_as_integer(json_get(config, "vocab_size"), 1), 1), INT32_MAX),
               &ends);
    if (reader.failed)
        return error_in(err, "%s", path);
    json_set(config, EOS_KEY, json_clone(json_get(file, EOS_KEY)));
    return true;
}

void generation_config_read_eos(const char *folder, Json *config, Reporter *reporter)
{
    AUTO_FREE char *path = path_join(folder, GENERATION_CONFIG);
    Error err;
    if (path_exists(path) && !read_eos(path, config, &err))
        report_warning(reporter, "%s; the config's own %s is used", err.message, EOS_KEY);
}

/* transformers writes only what differs from its defaults, and these. */
static bool changes_decoding(const char *key)
{
    static const char *const others[] = {"_",       "transformers_", "use_cache", "cache_", "output_",
                                         "return_", "bos_",          "eos_",      "pad_",   "decoder_start_"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (starts_with(key, others[i]))
            return false;
    return true;
}

void generation_config_note_unused(const char *folder, Reporter *reporter)
{
    AUTO_FREE char *path = path_join(folder, GENERATION_CONFIG);
    AUTO(Json) *file = json_read_object(path, MAX_BYTES, &(Error){0});
    AUTO(Json) *unused = json_new_object();
    for (JsonMember member = json_first(file); member.key; member = json_next(member))
        if (member.value && changes_decoding(member.key))
            json_set(unused, member.key, json_clone(member.value));
    AUTO_FREE char *spelt = json_line(unused);
    if (json_length(unused) > 0)
        report_note(reporter, "pawl decodes by the generate.* keys alone, and not by " GENERATION_CONFIG "'s %.400s",
                    spelt);
}
