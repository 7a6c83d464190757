#include "store/model/notices.h"

#include "base/utf8.h"
#include "base/words.h"
#include "base/yaml.h"
#include "remote/hub.h"

enum { MAX_NOTICE_BYTES = 4 * MIB };

static const char BASE_MODEL[] = "base_model";

Json *notices_read(const char *folder, Reporter *reporter)
{
    Json *notices = json_new_object();
    AUTO_STRINGS names = {0};
    if (folder)
        list_folder(folder, &names, &(Error){0});
    for (int64_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = path_join(folder, names.items[i]);
        if (!hub_is_notice(names.items[i]) || !is_file(path))
            continue;
        AUTO_FREE Buffer text = {0};
        Error problem;
        if (read_file(path, MAX_NOTICE_BYTES, &text, &problem))
            json_set(notices, names.items[i], json_new_text(text.count ? text.items : "", text.count));
        else
            report_warning(reporter, "%s; it will not be copied with the model", problem.message);
    }
    return notices;
}

bool notices_write(Staging *staging, const Json *notices, Error *err)
{
    /* The card comes last, so that a manifest's order does not depend on whether it was read or made. */
    for (int is_card = 0; is_card < 2; is_card++)
        for (JsonMember file = json_first(notices); file.key; file = json_next(file))
            if (equal(file.key, CARD_NAME) == is_card &&
                !staging_add_file(staging, file.key, json_as_string(file.value, ""), json_length(file.value), err))
                return false;
    return true;
}

/* The line after the one at `line`, if that is a fence of three dashes; else NULL. */
static const char *after_fence(const char *line)
{
    if (!starts_with(line, "---"))
        return NULL;
    const char *end = line + 3 + strspn(line + 3, " \t\r");
    return *end == '\n' ? end + 1 : *end ? NULL : end;
}

/* The card's YAML front matter, which is empty if it cannot be read, and the text after it. */
static Json *split_card(const Json *notices, const char **body)
{
    const char *card = *body = json_as_string(json_get(notices, CARD_NAME), "");
    card += byte_order_mark_length(card, (int64_t)strlen(card));
    const char *start = after_fence(card + strspn(card, " \r\n")), *end = start;
    while (end && !after_fence(end))
        end = strchr(end, '\n') ? strchr(end, '\n') + 1 : NULL;
    AUTO_FREE char *yaml = end ? string_format("%.*s", (int)(end - start), start) : NULL;
    AUTO(Json) *metadata = NULL;
    if (!yaml || !yaml_read_text(yaml, &metadata, &(Error){0}) || json_kind(metadata) != JSON_OBJECT)
        return json_new_object();
    *body = after_fence(end);
    return TAKE(metadata);
}

static void set_card(Json *notices, const Json *metadata, const char *body)
{
    AUTO_FREE char *yaml = yaml_format(metadata), *card = string_format("---\n%s---\n%s", yaml, body);
    json_set(notices, CARD_NAME, json_new_string(card));
}

Json *notices_inherited(const Json *notices)
{
    const char *body;
    AUTO(Json) *metadata = split_card(notices, &body);
    Json *inherited = json_new_object();
    for (JsonMember m = json_first(metadata); m.key; m = json_next(m))
        if (starts_with(m.key, "license") && m.value)
            json_set(inherited, m.key, json_clone(m.value));
    const Json *base = json_get(metadata, BASE_MODEL);
    if (json_kind(base) == JSON_ARRAY || hub_is_id(json_as_string(base, ""))) /* PEFT may write a local path */
        json_set(inherited, BASE_MODEL, json_clone(base));
    return inherited;
}

void notices_derive(Json *notices)
{
    AUTO(Json) *inherited = notices_inherited(notices);
    json_remove(notices, CARD_NAME);
    if (json_length(inherited))
        set_card(notices, inherited, "");
}

void notices_set_base(Json *notices, const char *hub_id)
{
    const char *body;
    AUTO(Json) *metadata = split_card(notices, &body);
    json_set(metadata, BASE_MODEL, json_new_text(hub_id, (int64_t)strcspn(hub_id, "@")));
    json_remove(metadata, "base_model_relation");
    set_card(notices, metadata, body);
}

void notices_add_base(Json *notices, const Json *base)
{
    for (JsonMember file = json_first(base); file.key; file = json_next(file))
        if (!equal(file.key, CARD_NAME) && !json_has(notices, file.key))
            json_set(notices, file.key, json_clone(file.value));
    const char *body;
    AUTO(Json) *metadata = split_card(notices, &body);
    AUTO(Json) *own = notices_inherited(notices);
    AUTO(Json) *inherited = notices_inherited(base);
    bool changed = false;
    for (JsonMember m = json_first(inherited); m.key; m = json_next(m))
        if (!json_has(own, m.key))
            changed = json_set(metadata, m.key, json_clone(m.value));
    if (changed)
        set_card(notices, metadata, body);
}
