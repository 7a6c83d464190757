#include "tasks/tables/search.h"

#include <math.h>

#include "base/files.h"
#include "base/words.h"
#include "formats/xlsx/xlsx.h"

/* BM25's k1 and b. A header or a file's name says what the whole table is about, so it counts many times. */
static const double SATURATION = 1.2, LENGTH_NORMALIZATION = 0.3, TITLE_WEIGHT = 15, STAYING_POWER = 2;

void tables_free(Tables *tables)
{
    for (int64_t t = 0; t < tables->count; t++)
        table_free(tables->items[t]);
    free(tables->items);
}

typedef struct {
    TableReading reading;
    Tables *tables;
    Strings problems; /* of the files that could not be read */
} Gathering;

static bool is_table_name(const char *name)
{
    const char *suffix = strrchr(name, '.');
    return is_workbook_name(name) || (suffix && word_is_among(suffix, strlen(suffix), ".csv .tsv"));
}

/* Sets `err` to the last problem. */
static void gather(Gathering *gathering, const char *path, Error *err)
{
    AUTO_STRINGS names = {0};
    bool is_read;
    if (is_folder(path)) {
        is_read = list_folder(path, &names, err);
        for (int64_t i = 0; i < names.count; i++) {
            AUTO_FREE char *inner = path_join(path, names.items[i]);
            bool is_hidden = names.items[i][0] == '.' || starts_with(names.items[i], "~$"); /* or Excel's lock */
            if (!is_hidden && (is_folder(inner) ? !is_link(inner) : is_table_name(inner) && is_file(inner)))
                gather(gathering, inner, err);
        }
    } else if (is_file(path) && is_workbook(path, path)) {
        is_read = workbook_sheets(path, path, &names, err);
        for (int64_t i = 0; i < names.count; i++)
            gather(gathering, names.items[i], err);
    } else {
        Table *table = table_read(path, gathering->reading, err);
        is_read = table != NULL;
        if (table)
            ARRAY_PUSH(gathering->tables, table);
    }
    if (!is_read)
        ARRAY_PUSH(&gathering->problems, string_copy(err->message));
}

bool tables_read(const char *path, TableReading reading, Reporter *reporter, Tables *tables, Error *err)
{
    Gathering gathering = {reading, .tables = tables};
    gather(&gathering, path, err);
    AUTO_STRINGS problems = gathering.problems;
    if (tables->count == 0 && problems.count == 0)
        return refuse(err, "%s holds no table: no file in it ends in .csv, .tsv or .xlsx", path);
    for (int64_t i = 0; i < problems.count && tables->count > 0; i++)
        report_warning(reporter, "not searched: %s", problems.items[i]);
    return tables->count > 0;
}

static void count_terms(const Term *first, const Term *end, double weight, const Terms *asked, double *frequencies)
{
    for (const Term *term = first; term < end; term++)
        for (int64_t t = 0; t < asked->count && *term; t++)
            frequencies[t] += term_stem(*term) == term_stem(asked->items[t]) ? weight : 0;
}

static void count_in_table(const TableIndex *index, const Terms *asked, double *frequencies)
{
    AUTO_FREE char *name = path_name(index->table->path);
    AUTO_FREE Terms title = {0};
    terms_find(name, &title);
    if (title.count > 0)
        count_terms(title.items, title.items + title.count, TITLE_WEIGHT, asked, frequencies);
    count_terms(index_row(index, HEADER_ROW), index_row(index, 0), TITLE_WEIGHT, asked, frequencies);
    count_terms(index_row(index, 0), index->terms.items + index->terms.count, 1, asked, frequencies);
}

int64_t tables_search(TableIndex *const *indexes, int64_t count, const char *question, int64_t current)
{
    AUTO_FREE Terms all = {0}, asked = {0};
    terms_find(question, &all);
    for (int64_t t = 0; t < all.count; t++)
        if (!term_is_stop_word(all.items[t]))
            ARRAY_PUSH(&asked, all.items[t]);
    terms_find_doers(question, &asked);
    AUTO_FREE double *frequencies = NEW_ARRAY(double, count *asked.count + 1);
    AUTO_FREE double *tables_with = NEW_ARRAY(double, asked.count + 1);
    double mean_length = 0;
    for (int64_t i = 0; i < count; i++) {
        count_in_table(indexes[i], &asked, frequencies + i * asked.count);
        for (int64_t t = 0; t < asked.count; t++)
            tables_with[t] += frequencies[i * asked.count + t] > 0;
        mean_length += (double)indexes[i]->terms.count / (double)count;
    }

    int64_t best = current;
    double best_score = 0;
    for (int64_t i = 0; i < count; i++) {
        double length = (double)indexes[i]->terms.count / mean_length, score = 0;
        double damping = SATURATION * (1 - LENGTH_NORMALIZATION + LENGTH_NORMALIZATION * length);
        for (int64_t t = 0; t < asked.count; t++) {
            double frequency = frequencies[i * asked.count + t];
            double idf = log(1 + ((double)count - tables_with[t] + 0.5) / (tables_with[t] + 0.5));
            score += idf * frequency * (SATURATION + 1) / (frequency + damping);
        }
        score *= i == current ? STAYING_POWER : 1;
        if (score > best_score) {
            best = i;
            best_score = score;
        }
    }
    return best;
}
