#include "formats/records/version_1.h"

bool version_1_has_paragraphs(Window *window)
{
    Line line;
    Error met_again_later;
    while (window_line(window, 0, &line, &met_again_later) && line.end > 0 && is_blank(line.text, line.length))
        window_take(window, line.end);
    bool after_empty = false;
    for (int64_t from = 0, seen = 0; seen < SAMPLE_SIZE; from = line.end, seen += line.length + 1) {
        if (!window_line(window, from, &line, &met_again_later) || line.end == from)
            return false;
        bool empty = is_blank(line.text, line.length);
        if (after_empty && !empty)
            return true;
        after_empty = empty;
    }
    return false;
}

enum { TOP_ROWS = 16 }; /* the header is among the first of these that are not empty */

typedef struct {
    int64_t start, cells, width;
    bool names_text, after_gap;
} Shape;

typedef struct {
    Shape rows[TOP_ROWS];
    int count;
} Top;

typedef enum { NO_HEADER, FIRST_ROW, TABLE, NAMED_ROW, NAMED_TABLE } Rank;

typedef struct {
    Dialect dialect;
    Shape row;
    Rank rank;
} Candidate;

/* Splits the row at `from` in the sample, with quotes if they are sound. False at the sample's end. */
static bool split_sample(const Window *window, int64_t from, Dialect dialect, Cells *cells, bool *stray_quote)
{
    int64_t end = min64(window->count, SAMPLE_SIZE);
    bool last = window->ended && end == window->count;
    if (from == end)
        return false;
    CellsStatus status = cells_split(cells, dialect, window->bytes + from, end - from, last);
    *stray_quote = status == CELLS_STRAY_QUOTE || (status == CELLS_UNFINISHED && last);
    dialect.quoted = false;
    return (*stray_quote ? cells_split(cells, dialect, window->bytes + from, end - from, last) : status) == CELLS_OK;
}

static Top survey(const RecordReader *reader, Dialect dialect)
{
    Top top = {0};
    AUTO_CELLS cells = {0};
    bool stray_quote, gap = false;
    for (int64_t from = 0; top.count < TOP_ROWS && split_sample(&reader->window, from, dialect, &cells, &stray_quote);
         from += cells.length) {
        Shape row = {from, cells.ends.count, cells_width(&cells), false, gap};
        for (int64_t i = 0; i < row.width; i++)
            row.names_text |= is_column(cell_text(&cells, i), reader->text_column);
        gap = row.width == 0;
        if (!gap)
            top.rows[top.count++] = row;
    }
    return top;
}

/* Whether the rows above `index` can be titles: single cells, narrower than it, or set off by an empty row. */
static bool below_titles(const Top *top, int index)
{
    for (int i = index; i > 0 && !top->rows[i].after_gap; i--)
        if (top->rows[i - 1].width >= max64(top->rows[index].width, 2))
            return false;
    return true;
}

static bool shapes_the_rest(const Top *top, int index)
{
    int alike = 0;
    for (int i = index + 1; i < top->count; i++)
        alike += top->rows[i].cells == top->rows[index].cells;
    return 2 * alike > top->count - index - 1 || top->count == 1;
}

static Rank rank_of(const Top *top, int index)
{
    const Shape *row = &top->rows[index];
    bool is_table = row->width > 1 && shapes_the_rest(top, index);
    if (!below_titles(top, index))
        return NO_HEADER;
    if (row->names_text)
        return is_table ? NAMED_TABLE : NAMED_ROW;
    return is_table ? TABLE : index == 0 ? FIRST_ROW : NO_HEADER;
}

/* The header is the first row with the shape of the rows below it, under the separator that makes most columns. A row
 * that names the text column beats one that does not. */
static Candidate best_candidate(const RecordReader *reader, char usual)
{
    const char separators[] = {usual, ',', '\t', ';', '|'};
    Candidate best = {0};
    for (size_t s = 0; s < COUNT_OF(separators); s++) {
        Dialect dialect = {.separator = separators[s], .newline = reader->window.newline, .quoted = true};
        Top top = survey(reader, dialect);
        for (int i = 0; i < top.count; i++) {
            Rank rank = rank_of(&top, i);
            bool wider = top.rows[i].start == best.row.start && top.rows[i].width > best.row.width;
            if (rank > best.rank || (rank == best.rank && wider))
                best = (Candidate){dialect, top.rows[i], rank};
        }
    }
    return best;
}

/* pandas and spreadsheets quote TSV as they do CSV, while GLUE and most scripts just join cells with tabs. Each leaves
 * rows that the other would not have written. */
static void judge_quotes(const Window *window, int64_t columns, CsvLayout *layout)
{
    AUTO_CELLS cells = {0};
    int64_t special = window->bytes[0] == '"', ordinary = 0;
    bool stray_quote;
    for (int64_t from = 0; split_sample(window, from, layout->dialect, &cells, &stray_quote); from += cells.length) {
        bool fits = cells.ends.count == columns;
        if (stray_quote || cells.bare_quote || (cells.needed_quote && !fits))
            ordinary++;
        else
            special += cells.needed_quote;
    }
    layout->dialect.quoted = special >= ordinary;
    layout->quotes_unknown = special == ordinary;
}

static bool is_headless(const RecordReader *reader, const Candidate *best)
{
    int64_t columns = 0;
    while (reader->headless && reader->headless[columns])
        columns++;
    return best->rank < NAMED_ROW && best->row.width <= columns && columns <= best->row.cells && columns > 0;
}

bool version_1_read_header(RecordReader *reader, char usual, CsvLayout *layout, Strings *names, Error *err)
{
    Window *window = &reader->window;
    window->newline = row_ending(window);
    Candidate best = best_candidate(reader, usual);
    if (best.rank == NO_HEADER) {
        layout->dialect = (Dialect){.separator = usual, .newline = window->newline};
        return strspn(window->bytes, " \t\r\n,;|\"") == (size_t)window->count ||
               refuse(err, "%s has no header row of at most %d columns in its first %s", reader->name, MOST_CELLS,
                      human_bytes(SAMPLE_SIZE).text);
    }
    window_take(window, best.row.start);
    reader->line = window->line;
    AUTO_CELLS cells = {0};
    bool stray_quote;
    split_sample(window, 0, best.dialect, &cells, &stray_quote);
    best.dialect.padded = best.row.width > 1;
    for (int64_t i = 1; i < best.row.width; i++)
        best.dialect.padded &= cell_text(&cells, i)[0] == ' ';
    split_sample(window, 0, best.dialect, &cells, &stray_quote);
    if (!check_encoding(window, window->bytes, cells.length, err))
        return false;
    bool headless = is_headless(reader, &best);
    for (int64_t i = 0; headless && reader->headless[i]; i++)
        ARRAY_PUSH(names, string_copy(reader->headless[i]));
    for (int64_t i = names->count; i < cells.ends.count; i++)
        ARRAY_PUSH(names, string_copy(cell_text(&cells, i)));
    layout->dialect = best.dialect;
    if (layout->dialect.separator == '\t')
        judge_quotes(window, names->count, layout);
    else if (names->count == 1) /* nothing to separate: a comma is text, quoted or not */
        layout->dialect.separator = '\0';
    if (!headless) {
        reader->header_line = reader->line;
        window_take(window, cells.length);
    }
    return true;
}
