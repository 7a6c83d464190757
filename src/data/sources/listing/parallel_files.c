#include "data/sources/listing/parallel_files.h"

#include <ctype.h>

#include "base/files.h"
#include "base/platform.h"
#include "formats/compression.h"

static const StatedDirection conventions[] = {
    {"src", "tgt"},      {"src", "trg"},      {"src", "dst"},        {"source", "target"},  {"sources", "targets"},
    {"input", "target"}, {"input", "output"}, {"inputs", "targets"}, {"inputs", "outputs"},
};

typedef struct {
    FoundFiles *files;
    const PairSearch *search;
    bool *is_target;    /* for each file */
    bool listed_folder; /* once is enough to give advice, and once for each file would be quadratic */
} Pairing;

static char *replaced(const char *path, const char *at, const char *old, const char *new)
{
    return string_format("%.*s%s%s", (int)(at - path), path, new, at + strlen(old));
}

/* The next place from `at` where `word` stands without a letter beside it. */
static const char *find_word(const char *path, const char *at, const char *word)
{
    for (; (at = strstr(at, word)); at++)
        if ((at == path || !isalpha((uint8_t)at[-1])) && !isalpha((uint8_t)at[strlen(word)]))
            return at;
    return NULL;
}

/* Looks among the files found, then in their archives and on the disk. `partner` borrows its strings. */
static bool locate(const Pairing *pairing, const char *path, DataFile *partner)
{
    const FoundFile *found = found_files_find(pairing->files, path);
    found = found ? found : found_files_find(pairing->search->members, path);
    *partner = found ? found->file : (DataFile){.path = (char *)path, .size = path_size(path)};
    return found ? !found->is_absent : is_file(path);
}

static bool join(Pairing *pairing, FoundFile *source, const DataFile *target, Error *err)
{
    if (source->file.dataset)
        return refuse(err, "%s and %s are parallel files, which cannot be streamed from the hub; download them first",
                      source->file.path, base_name(target->path));
    const FoundFile *listed = found_files_find(pairing->files, target->path);
    if (listed)
        pairing->is_target[listed - pairing->files->items] = true;
    source->file.target_path = string_copy(target->path);
    source->file.target_local = string_copy_or_null(target->local);
    source->file.size += target->size;
    source->type = FILE_TABLE;
    source->paperwork = NOT_PAPERWORK;
    return true;
}

/* The existing file whose path has `to` where this one has `from`, at or after `start`; or NULL. */
static char *find_partner(const Pairing *pairing, const char *path, const char *start, const char *from, const char *to)
{
    DataFile partner;
    for (const char *at = start; (at = find_word(path, at, from)); at++) {
        AUTO_FREE char *other = replaced(path, at, from, to);
        if (locate(pairing, other, &partner))
            return TAKE(other);
    }
    return NULL;
}

static char *conventional_partner(const Pairing *pairing, const char *path, bool of_source)
{
    char *partner = NULL;
    for (size_t i = 0; i < COUNT_OF(conventions) && !partner; i++)
        partner =
            find_partner(pairing, path, base_name(path), of_source ? conventions[i].source : conventions[i].target,
                         of_source ? conventions[i].target : conventions[i].source);
    return partner;
}

static bool is_unpaired_text(const Pairing *pairing, const FoundFile *found)
{
    return found->type > FILE_TABLE && found->type <= FILE_OTHER_TEXT && !found->is_absent &&
           !pairing->is_target[found - pairing->files->items];
}

/* The last suffix before any .txt and compression, without its dot: "en" in train.en.txt.gz. */
static const char *language_of(const char *path, size_t *length)
{
    const char *name = base_name(path), *end = name + unpacked_name_length(name);
    end -= has_suffix_among(name, ".txt") ? strlen(".txt") : 0;
    const char *dot = memrchr(name, '.', end - name);
    if (!dot)
        return NULL;
    size_t letters = strspn(dot + 1, "abcdefghijklmnopqrstuvwxyz");
    *length = end - dot - 1;
    bool has_region = *length > letters + 2 && *length <= letters + 5 && strchr("_-", dot[1 + letters]); /* en_XX */
    bool is_code = (letters == 2 || letters == 3) && (*length == letters || has_region);
    return is_code && !word_is_among(dot + 1, letters, "dev val raw tok bpe src tgt trg dst xml dat out") ? dot + 1
                                                                                                          : NULL;
}

/* Another file that differs from `found` only in its language code, or NULL. */
static char *other_language(Pairing *pairing, const FoundFile *found, const char *code, size_t length)
{
    const char *path = found->file.path, *name = base_name(path);
    AUTO_STRINGS others = {0};
    const FoundFiles *pool = found->asked < ASKED_BY_SUFFIX || found->file.dataset ? pairing->files
                             : found->file.archive                                 ? pairing->search->members
                                                                                   : NULL;
    const FoundFile *self = pool ? found_files_find(pool, path) : NULL;
    for (int step = -1; self && step <= 1; step += 2)
        for (int64_t i = self - pool->items + step;
             i >= 0 && i < pool->count && strncmp(pool->items[i].file.path, path, code - path) == 0; i += step)
            ARRAY_PUSH(&others, string_copy(base_name(pool->items[i].file.path)));
    AUTO_FREE char *folder = path_parent(path);
    Error ignored;
    if (!pool && !pairing->listed_folder)
        list_folder(folder, &others, &ignored);
    pairing->listed_folder |= !pool;
    for (int64_t i = 0; i < others.count; i++) {
        size_t other_length;
        const char *other = others.items[i], *other_code = language_of(other, &other_length);
        if (other_code && other_code - other == code - name && strncmp(other, name, code - name) == 0 &&
            equal(other_code + other_length, code + length) && !equal(other, name))
            return string_format("%.*s", (int)other_length, other_code);
    }
    return NULL;
}

/* en2de and en-to-de give a direction. de-en does not: Europarl and OPUS put the codes in alphabetical order. */
static bool name_gives_direction(const char *path, const char *from, const char *to)
{
    static const char *const joints[] = {"2", "-to-", "_to_"};
    for (size_t i = 0; i < COUNT_OF(joints); i++) {
        AUTO_FREE char *direction = string_format("%s%s%s", from, joints[i], to);
        if (find_word(path, path, direction))
            return true;
    }
    return false;
}

/* The user's name with the direction stated, quoted for a shell. `code` points at the language code in `path`. */
static Hint name_with_direction(const PairSearch *search, const char *path, const char *code, const char *from,
                                const char *to)
{
    size_t length = 0;
    language_of(path, &length);
    const char *name = search->name;
    int kept = (int)strlen(name);
    AUTO_FREE char *start = search->is_folder       ? path_join(name, "**/*.")
                            : ends_with(name, "**") ? path_join(name, "*.")
                            : ends_with(name, ".*") ? string_format("%.*s", kept - 1, name)
                            : ends_with(name, "*")  ? string_format("%s.", name)
                                                    : string_format("%.*s", (int)(code - path), path);
    return hint_word("%s{%s,%s}%s", start, from, to, code + length);
}

static bool pair_languages(Pairing *pairing, FoundFile *found, Error *err)
{
    size_t length;
    const char *path = found->file.path, *code = language_of(path, &length);
    /* Only the partner may look like source code, as Czech (.cs) and Polish (.pl) do. */
    bool is_candidate = code && (found->type == FILE_OTHER_TEXT || found->type == FILE_TEXT);
    if (!is_candidate || found_file_may_hold_pairs(found))
        return true;
    AUTO_FREE char *own = string_format("%.*s", (int)length, code);
    AUTO_FREE char *other = other_language(pairing, found, code, length);
    AUTO_FREE char *other_path = other ? replaced(path, code, own, other) : NULL;
    DataFile partner;
    if (!other || !locate(pairing, other_path, &partner))
        return true;
    bool forward = name_gives_direction(path, own, other), backward = name_gives_direction(path, other, own);
    FoundFile *listed = found_files_find(pairing->files, other_path);
    if (forward && !backward)
        return join(pairing, found, &partner, err);
    if (backward && !forward && listed)
        return join(pairing, listed, &found->file, err);
    refuse(err, "%s and %s are parallel files, but nothing says which is the source", path, base_name(other_path));
    error_hint(err, "; write ", name_with_direction(pairing->search, path, code, own, other));
    error_append(err, " for %s to %s", own, other);
    error_hint(err, ", or ", name_with_direction(pairing->search, path, code, other, own));
    return false;
}

static bool pair_source(Pairing *pairing, FoundFile *found, Error *err)
{
    const char *path = found->file.path;
    StatedDirection stated = pairing->search->direction;
    bool is_script = found->type == FILE_CODE || has_suffix_among(path, ".md");
    AUTO_FREE char *other = is_script ? NULL : conventional_partner(pairing, path, true);
    /* Braces may also just list files: {a,b}.src are two sources, and {a,b}.txt may each hold whole pairs. */
    if (stated.source && (!other || found_files_find(pairing->files, other))) {
        free(TAKE(other));
        if (found->type != FILE_TEXT || !found_file_may_hold_pairs(found))
            other = find_partner(pairing, path, path + pairing->search->root_length, stated.source, stated.target);
    }
    DataFile partner;
    return !other || !locate(pairing, other, &partner) || join(pairing, found, &partner, err);
}

/* A test set's targets are often withheld, but any other file without its partner means lost data. */
static bool check_unpaired(Pairing *pairing, FoundFile *found, Error *err)
{
    const char *path = found->file.path;
    StatedDirection stated = pairing->search->direction;
    AUTO_FREE char *source = stated.source ? NULL : conventional_partner(pairing, path, false);
    if (source && found->asked >= ASKED_BY_PREFIX && !found_file_may_hold_pairs(found))
        return refuse(err, "%s holds the targets of %s; name only the source file, and its targets are found", path,
                      source);
    bool is_half = has_suffix_among(path, ".src .source .tgt .trg .target") ||
                   (stated.source && !found_file_may_hold_pairs(found));
    if (!is_half)
        return pair_languages(pairing, found, err);
    found->left_out = "without a partner";
    if (found->role == ROLE_TESTING || found->role == ROLE_EVALUATION)
        return true;
    refuse(err, "%s is one of two parallel files, and the other is missing", path);
    if (!stated.source)
        error_hint(err, "; name both, source first, as in ", hint_word("train.{src,tgt}"));
    return false;
}

bool pair_parallel_files(FoundFiles *sorted, const PairSearch *search, Error *err)
{
    AUTO_FREE bool *is_target = NEW_ARRAY(bool, sorted->count);
    Pairing pairing = {.files = sorted, .search = search, .is_target = is_target};
    for (int64_t i = 0; i < sorted->count; i++)
        if (is_unpaired_text(&pairing, &sorted->items[i]) && !pair_source(&pairing, &sorted->items[i], err))
            return false;
    for (int64_t i = 0; i < sorted->count; i++)
        if (is_unpaired_text(&pairing, &sorted->items[i]) && !check_unpaired(&pairing, &sorted->items[i], err))
            return false;
    int64_t kept = 0;
    for (int64_t i = 0; i < sorted->count; i++) {
        if (is_target[i])
            data_file_free(&sorted->items[i].file);
        else
            sorted->items[kept++] = sorted->items[i];
    }
    sorted->count = kept;
    return true;
}
