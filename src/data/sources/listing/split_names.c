/* Each folder is judged as a whole. Its entries (files and sub-folders) are compared by their templates: the name up to
 * its suffixes, with the keyword replaced by "@" and without digits, so that c4-train.0001 and c4-validation.0 agree.
 */
#include "data/sources/listing/split_names.h"

#include "base/words.h"

enum { CROWD = 20 }; /* more different names than this, mostly without keywords, are titles and not splits */

typedef struct {
    int64_t first, count; /* the files at or below it */
    int64_t length;       /* of its name */
    bool is_folder;
    Genre genre; /* of most of those files */

    SplitRole role;  /* what its keywords say, and then what is decided */
    char *template;  /* in lower case */
    char *remainder; /* the template without the keyword */
    bool both;       /* it has keywords for training and for another split */
    bool bare;       /* nothing but the keyword, numbers and suffixes */
    bool dotted;     /* wiki.valid.txt */
    bool at_edge;    /* the keyword is the first or last word */
    bool title;      /* it has a space, or capitals as in Turing_test */
    bool usual;      /* the keyword is not also a common subject, as "testing" and "evaluation" are */
    bool only_split; /* the keyword is "val" or "valid", which name nothing else */
    bool is_topic;   /* the keyword may well name a team or a subject, as "dev" and "testing" do */
} Entry;
typedef ARRAY(Entry) Entries;

static SplitRole role_of(const char *word, size_t length)
{
    static const char *const keywords[] = {[ROLE_TRAINING] = "train training",
                                           [ROLE_VALIDATION] = "validation valid dev val",
                                           [ROLE_EVALUATION] = "eval evaluation",
                                           [ROLE_TESTING] = "test testing"};
    for (SplitRole role = ROLE_TRAINING; role <= ROLE_TESTING; role++)
        if (word_is_among(word, length, keywords[role]))
            return role;
    return ROLE_UNNAMED;
}

bool is_split_keyword(const char *word)
{
    return role_of(word, strlen(word)) != ROLE_UNNAMED;
}

static bool is_capital(char c)
{
    return c >= 'A' && c <= 'Z';
}

static size_t word_length(const char *text)
{
    const unsigned char *end = (const unsigned char *)text;
    while (*end >= 0x80 || ((*end | 0x20) >= 'a' && (*end | 0x20) <= 'z'))
        end++;
    return (const char *)end - text;
}

bool is_named_for_testing(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    unsigned in_name = 0;
    for (const char *word = name; *word; word += max64((int64_t)word_length(word), 1))
        in_name |= 1U << role_of(word, word_length(word));
    if (in_name & (1U << ROLE_VALIDATION | 1U << ROLE_TESTING))
        return !(in_name & 1U << ROLE_VALIDATION);
    SplitRole nearest = ROLE_UNNAMED;
    for (const char *folder = path; folder < name; folder += strcspn(folder, "/") + 1)
        if (role_of(folder, strcspn(folder, "/")) != ROLE_UNNAMED)
            nearest = role_of(folder, strcspn(folder, "/"));
    return nearest == ROLE_TESTING;
}

/* The suffixes start at the first dot after the last keyword. */
static void cut_suffixes(char *name)
{
    char *from = name;
    for (char *word = name; *word; word += max64((int64_t)word_length(word), 1))
        if (role_of(word, word_length(word)) != ROLE_UNNAMED)
            from = word;
    from[strcspn(from, ".")] = '\0';
}

static void append_lower(Buffer *text, const char *word, size_t length)
{
    for (size_t i = 0; i < length; i++)
        buffer_append(text, &(char){(char)(is_capital(word[i]) ? word[i] | 0x20 : word[i])}, 1);
    buffer_append(text, " ", 1);
}

static void parse_name(Entry *entry, const char *name)
{
    AUTO_FREE char *stem = string_format("%.*s", (int)entry->length, name);
    cut_suffixes(stem);
    Buffer template = {0}, remainder = {0};
    buffer_append(&template, "", 0);
    buffer_append(&remainder, "", 0);
    bool training = false, leading = false, trailing = false;
    for (const char *word = stem; *word; word += max64((int64_t)word_length(word), 1)) {
        size_t length = word_length(word);
        SplitRole role = role_of(word, length);
        if (role != ROLE_UNNAMED) {
            training |= role == ROLE_TRAINING;
            entry->role = role > entry->role ? role : entry->role;
            entry->dotted = word > stem && word[-1] == '.';
            entry->usual = !word_is_among(word, length, "training testing evaluation");
            entry->only_split = word_is_among(word, length, "val valid");
            entry->is_topic = word_is_among(word, length, "dev testing evaluation");
            leading |= remainder.count == 0;
            trailing = true;
            append_lower(&template, "@", 1);
        } else if (length > 0 && !word_is_among(word, length, "of v set data dataset split part shard")) {
            trailing = false;
            append_lower(&template, word, length);
            append_lower(&remainder, word, length);
        }
    }
    entry->template = template.items;
    entry->remainder = remainder.items;
    entry->both = training && entry->role != ROLE_TRAINING;
    entry->bare = remainder.count == 0;
    entry->at_edge = leading || trailing;
    entry->title = strchr(stem, ' ') || (is_capital(stem[0]) && stem[1] >= 'a' && stem[1] <= 'z');
}

static Genre commonest_genre(const SplitName *names, int64_t count)
{
    int64_t counts[GENRE_CODE + 1] = {0};
    Genre best = GENRE_TABLE;
    for (int64_t i = 0; i < count; i++)
        if (++counts[names[i].genre] > counts[best])
            best = names[i].genre;
    return best;
}

static Entries entries_of(const SplitName *names, int64_t count, int64_t offset)
{
    Entries entries = {0};
    for (int64_t first = 0, end; first < count; first = end) {
        const char *name = names[first].path + offset;
        Entry entry = {.first = first, .length = (int64_t)strcspn(name, "/")};
        entry.is_folder = name[entry.length] == '/';
        for (end = first + 1; entry.is_folder && end < count; end++)
            if (strncmp(names[end].path + offset, name, entry.length + 1) != 0)
                break;
        entry.count = end - first;
        entry.genre = commonest_genre(names + first, entry.count);
        parse_name(&entry, name);
        ARRAY_PUSH(&entries, entry);
    }
    return entries;
}

typedef ARRAY(const char *) Templates; /* sorted, each once */

typedef struct {
    Templates of_role[ROLE_TESTING + 1];
    Templates topics; /* of the sub-folders without a keyword */
    bool crowded, is_source_tree, is_top;
} Folder;

static void sort_unique(Templates *templates)
{
    ARRAY_RESERVE(templates, 1);
    qsort(templates->items, templates->count, sizeof *templates->items, compare_strings);
    int64_t kept = 0;
    for (int64_t i = 0; i < templates->count; i++)
        if (kept == 0 || !equal(templates->items[kept - 1], templates->items[i]))
            templates->items[kept++] = templates->items[i];
    templates->count = kept;
}

static bool has(const Folder *folder, SplitRole role, const char *template)
{
    const Templates *templates = &folder->of_role[role];
    return bsearch(&template, templates->items, templates->count, sizeof template, compare_strings) != NULL;
}

/* Whether the same name occurs with another split's keyword. */
static bool has_counterpart(const Folder *folder, const Entry *entry)
{
    for (SplitRole role = ROLE_TRAINING; role <= ROLE_TESTING; role++)
        if (role != entry->role && has(folder, role, entry->template))
            return true;
    return false;
}

static bool is_meant_as_split(const Folder *folder, const Entry *entry)
{
    bool beside_training = folder->of_role[ROLE_TRAINING].count > 0, paired = has_counterpart(folder, entry);
    bool only_splits = folder->of_role[ROLE_UNNAMED].count == 0 && beside_training && paired;
    /* Projects have train.py beside eval.py, test/ beside src/, and training.md beside evaluation.md. */
    if (entry->genre == GENRE_CODE || (entry->is_folder && folder->is_source_tree && entry->genre != GENRE_PROSE))
        return entry->is_folder && only_splits;
    if (entry->genre == GENRE_PROSE)
        return (only_splits && (entry->usual || entry->is_folder)) || (entry->bare && entry->only_split);
    if (folder->is_source_tree && entry->genre == GENRE_TEXT) /* dev-notes.txt, fixtures/valid.txt */
        return (paired && beside_training) || (folder->is_top && entry->bare);
    if (folder->crowded && entry->genre == GENRE_TEXT)
        return !entry->title && ((entry->bare && entry->usual) || entry->dotted || (paired && entry->usual));
    if (entry->dotted || paired)
        return true;
    if (entry->bare) /* but not dev/ beside hr/ and sales/ */
        return !entry->is_folder || !entry->is_topic || beside_training || folder->topics.count < 2;
    bool is_table = entry->genre == GENRE_TABLE;
    if (entry->title && !is_table)
        return false;
    if (has(folder, ROLE_UNNAMED, entry->remainder) || (beside_training && (entry->at_edge || !folder->crowded)))
        return true;
    /* my_test.csv beside one other table is its test set, but blood_test.csv among several is one more subject. */
    bool is_one_of_two = folder->of_role[ROLE_UNNAMED].count < 2 && (is_table || entry->role == ROLE_VALIDATION);
    return entry->at_edge && (entry->only_split || is_one_of_two);
}

static SplitRole decide(const Folder *folder, const Entry *entry)
{
    if (entry->role == ROLE_UNNAMED)
        return ROLE_UNNAMED;
    /* Alone, train_test_split.csv is the data. Beside train.csv it can only repeat that, with held-out rows added. */
    if (entry->both)
        return folder->of_role[ROLE_TRAINING].count > 0 && !folder->crowded && entry->genre <= GENRE_TEXT
                   ? ROLE_TESTING
                   : ROLE_UNNAMED;
    return is_meant_as_split(folder, entry) ? entry->role : ROLE_UNNAMED;
}

/* Returns whether it holds anything out. */
static bool decide_all(Entries *entries, bool is_source_tree, bool is_top)
{
    Folder folder = {.is_source_tree = is_source_tree, .is_top = is_top};
    for (int64_t i = 0; i < entries->count; i++) {
        const Entry *entry = &entries->items[i];
        ARRAY_PUSH(&folder.of_role[entry->both ? ROLE_UNNAMED : entry->role], entry->template);
        if (entry->is_folder && entry->role == ROLE_UNNAMED)
            ARRAY_PUSH(&folder.topics, entry->template);
    }
    sort_unique(&folder.topics);
    int64_t names = 0;
    for (SplitRole role = ROLE_UNNAMED; role <= ROLE_TESTING; role++) {
        sort_unique(&folder.of_role[role]);
        names += folder.of_role[role].count;
    }
    folder.crowded = folder.of_role[ROLE_UNNAMED].count > max64(CROWD, names / 2);
    bool holds_out = false;
    for (int64_t i = 0; i < entries->count; i++) {
        entries->items[i].role = decide(&folder, &entries->items[i]);
        holds_out |= entries->items[i].role > ROLE_TRAINING;
    }
    for (SplitRole role = ROLE_UNNAMED; role <= ROLE_TESTING; role++)
        free(folder.of_role[role].items);
    free(folder.topics.items);
    return holds_out;
}

static void assign_below(SplitName *names, int64_t count, int64_t offset, bool is_source_tree)
{
    AUTO_FREE Entries entries = entries_of(names, count, offset);
    bool holds_out = decide_all(&entries, is_source_tree, offset == 0);
    for (int64_t e = 0; e < entries.count; e++) {
        const Entry *entry = &entries.items[e];
        for (int64_t i = 0; i < entry->count && entry->role != ROLE_UNNAMED; i++)
            names[entry->first + i].role = entry->role;
        /* Where folders are the splits, the names inside them say nothing more; a lone training/ may hold valid.txt. */
        if (entry->is_folder && (entry->role == ROLE_UNNAMED || (entry->role == ROLE_TRAINING && !holds_out)))
            assign_below(names + entry->first, entry->count, offset + entry->length + 1, is_source_tree);
        free(entry->template);
        free(entry->remainder);
    }
}

void assign_split_roles(SplitName *names, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        names[i].role = ROLE_UNNAMED;
    assign_below(names, count, 0, commonest_genre(names, count) == GENRE_CODE);
}
