/* The separator is the one that splits most rows, and the header is the first row that is not a title. A row that names
 * the expected column settles both, and is all there is to go by in a file of one column. */
#include "formats/records/sniffer.h"

#include "formats/records/characters.h"
#include "formats/records/columns.h"

enum { SAMPLE_ROWS = 64, MOST_TITLES = 16 };

typedef struct {
    const char *bytes;
    int64_t count;
    bool last; /* the file ends here */
} Sample;

/* Of a row that is not empty. */
typedef struct {
    int64_t start, cells, filled;
    int64_t indent, width;   /* the blank cells before the first filled one; all up to the last */
    int64_t numbers;         /* cells that hold one */
    uint64_t number_columns; /* which, among the first 64 */
    int64_t words;           /* in the first cell, unless that stands for a missing value */
    bool after_gap, names_column;
} Shape;

typedef struct {
    Shape rows[SAMPLE_ROWS];
    int count;
} Shapes;

/* Splits the row at `from`, ignoring its quotes if they are `faulty`. False at the end of the sample. */
static bool sample_row(Sample sample, int64_t from, Dialect dialect, Cells *cells, bool *faulty)
{
    if (from == sample.count)
        return false;
    CellsStatus status = cells_split(cells, dialect, sample.bytes + from, sample.count - from, sample.last);
    *faulty = status == CELLS_STRAY_QUOTE || (status == CELLS_UNFINISHED && sample.last);
    dialect.quoted = false;
    if (*faulty)
        status = cells_split(cells, dialect, sample.bytes + from, sample.count - from, sample.last);
    return status == CELLS_OK;
}

static bool is_number(const char *cell)
{
    cell += strspn(cell, " +-");
    return cell[strspn(cell, "0123456789., ")] == '\0' && strpbrk(cell, "0123456789");
}

static int64_t count_words(const char *cell, int64_t length)
{
    return word_is_among(cell, length, "n/a na nan none null -") ? 0 : 1 + count_byte(cell, length, ' ');
}

static Shapes measure_rows(Sample sample, Dialect dialect, const char *column)
{
    Shapes shapes = {0};
    AUTO_CELLS cells = {0};
    bool faulty, gap = false;
    for (int64_t from = 0; shapes.count < SAMPLE_ROWS && sample_row(sample, from, dialect, &cells, &faulty);
         from += cells.length) {
        if (cells_are_fence(&cells))
            continue;
        Shape row = {.start = from, .cells = cells.ends.count, .width = cells_width(&cells), .after_gap = gap};
        for (int64_t i = 0; i < row.width; i++) {
            const char *cell = cell_text(&cells, i);
            row.filled += !is_blank(cell, cell_length(&cells, i));
            row.indent += row.filled == 0;
            bool number = is_number(cell);
            row.numbers += number;
            row.number_columns |= i < 64 ? (uint64_t)number << i : 0;
            row.names_column |= column && is_column(cell, column);
        }
        row.words = count_words(cell_text(&cells, 0), cell_length(&cells, 0));
        gap = row.width == 0;
        if (!gap)
            shapes.rows[shapes.count++] = row;
    }
    return shapes;
}

/* How many rows, from this one down, have as many cells as it has. */
static int count_alike(const Shapes *shapes, int index)
{
    int alike = 0;
    for (int i = index; i < shapes->count; i++)
        alike += shapes->rows[i].cells == shapes->rows[index].cells;
    return alike;
}

/* The first row with the commonest number of cells. */
static int typical_row(const Shapes *shapes)
{
    int typical = 0;
    for (int i = 1; i < shapes->count; i++)
        if (count_alike(shapes, i) > count_alike(shapes, typical))
            typical = i;
    return typical;
}

/* The row that names the expected column and has only titles above it, or -1. Titles are single cells, have fewer than
 * the row, or set off by an empty row. A later such row wins if it is wider and most rows below are like it. */
static int named_row(const Shapes *shapes)
{
    int named = -1;
    int64_t most_above = 0;
    for (int i = 0; i < min64(shapes->count, MOST_TITLES); i++) {
        const Shape *row = &shapes->rows[i];
        most_above = row->after_gap ? 0 : most_above;
        if (row->names_column && most_above < max64(row->filled, 2) &&
            (named < 0 ||
             (row->width > shapes->rows[named].width && 2 * count_alike(shapes, i) > shapes->count - i + 1)))
            named = i;
        most_above = max64(most_above, row->filled);
    }
    return named;
}

/* Ranks a separator: by the named row, then by the share of rows that it splits, then by the share that it splits
 * alike, then by whether it parts cells rather than ends lines. Counts would favour a wrong separator, under which each
 * line of a quoted cell is a row. 0 if it neither finds the name nor splits most rows. */
static int64_t fitness(const Shapes *shapes)
{
    enum { WHOLE = 4096 };
    int64_t split = 0, alike = 0, named = named_row(shapes);
    for (int i = 0; i < shapes->count; i++) {
        if (shapes->rows[i].cells > 1) {
            split++;
            alike = max64(alike, 2 * (WHOLE * count_alike(shapes, i) / shapes->count) + (shapes->rows[i].width > 1));
        }
    }
    int64_t by_name = named < 0 ? 0 : min64(shapes->rows[named].cells, 2);
    return by_name << 32 | (2 * split > shapes->count ? (WHOLE * split / shapes->count) << 16 | alike : 0);
}

static int64_t count_odd_rows(Sample sample, Dialect dialect, int64_t most_rows)
{
    AUTO_CELLS cells = {0};
    int64_t odd = 0;
    bool faulty;
    for (int64_t from = 0; most_rows-- > 0 && sample_row(sample, from, dialect, &cells, &faulty); from += cells.length)
        odd += faulty || cells.bare_quote;
    return odd;
}

bool seems_escaped(const char *text)
{
    const char *backslash = strchr(text, '\\');
    bool seems = backslash && *text == '"';
    for (; seems && backslash; backslash = seems ? strchr(backslash + 2, '\\') : NULL)
        seems = backslash[1] == '"' || backslash[1] == '\\';
    return seems;
}

/* RFC 4180, unless fewer rows have misplaced quotes with backslash escapes, or with a space after each separator. Only
 * a table may lose that space, since its cells are trimmed anyway. */
static Dialect choose_quoting(Sample sample, Dialect usual, bool is_table, int64_t most_rows)
{
    bool prefer_escapes = is_table && seems_escaped(sample.bytes);
    Dialect escaped = usual, padded = usual;
    escaped.escaped = true;
    padded.padded = is_table;
    const Dialect choices[] = {prefer_escapes ? escaped : usual, prefer_escapes ? usual : escaped, padded};
    Dialect best = usual;
    int64_t fewest = memchr(sample.bytes, '"', sample.count) ? INT64_MAX : 0;
    for (size_t i = 0; i < COUNT_OF(choices) && fewest > 0; i++) {
        int64_t odd = count_odd_rows(sample, choices[i], most_rows);
        best = odd < fewest ? choices[i] : best;
        fewest = min64(fewest, odd);
    }
    return best;
}

static Dialect choose_dialect(Sample sample, char newline, SniffHints hints)
{
    Dialect dialect = {.newline = newline, .quoted = true};
    char chosen = hints.usual;
    int64_t best = 0;
    /* The first wins a tie, so the comma, which cells hold most often, is last. */
    for (const char *separator = "\t;|,"; *separator; separator++) {
        dialect.separator = *separator;
        if (!memchr(sample.bytes, *separator, sample.count))
            continue;
        Shapes shapes =
            measure_rows(sample, choose_quoting(sample, dialect, hints.whole_table, SAMPLE_ROWS), hints.column);
        int64_t fit = fitness(&shapes);
        if (fit > best)
            chosen = *separator;
        best = max64(best, fit);
    }
    dialect.separator = chosen;
    return choose_quoting(sample, dialect, hints.whole_table, INT64_MAX);
}

/* A header may lack one name, as it does above an index, so a title is narrower still unless it is set off. */
static bool is_narrow(const Shapes *shapes, int index, bool set_off)
{
    const Shape *row = &shapes->rows[index];
    int wider = 0;
    for (int i = index + 1; i < shapes->count; i++)
        wider += shapes->rows[i].width > row->width + (row->filled > 1 && !set_off);
    return 2 * wider > shapes->count - index - 1;
}

/* A title that is centred, or has a date at its right, reaches as far as the names below it but leaves gaps. */
static bool is_sparse(const Shapes *shapes, int index)
{
    const Shape *row = &shapes->rows[index], *next = row + 1;
    return (row->filled == 1 || next->after_gap) && next->filled >= row->filled + 2 && next->filled >= row->width &&
           next->numbers == 0 && index + 2 < shapes->count;
}

/* Whether the row is all words, and one of them stands directly above a column of nothing but numbers. */
static bool heads_numbers(const Shapes *shapes, int index)
{
    const Shape *row = &shapes->rows[index];
    uint64_t columns = UINT64_MAX;
    int i = index + 1;
    for (; i < shapes->count && !shapes->rows[i].after_gap; i++)
        columns &= shapes->rows[i].number_columns;
    return row->filled == row->width - row->indent && row->numbers == 0 && i > index + 1 && columns != 0;
}

/* In one column a title is no narrower than the header, and an empty row may be a blank value. So it takes a short name
 * that follows comments, stands on nothing but numbers, or follows a phrase and the only empty row. Returns 0 if there
 * is no title. */
static int row_below_lone_titles(Sample sample, const Shapes *shapes)
{
    enum { MOST_WORDS = 3 };
    int gaps = 0;
    for (int i = 1; i < shapes->count; i++)
        gaps += shapes->rows[i].after_gap;
    bool all_comments = true, all_phrases = true, has_caption = false;
    for (int i = 1; i < MOST_TITLES && i + 1 < shapes->count; i++) {
        const Shape *row = &shapes->rows[i], *above = row - 1;
        const char *line = sample.bytes + above->start;
        all_comments &= starts_with(line, "# ") || starts_with(line, "sep=");
        all_phrases &= above->width > 1 || (above->words > 1 && above->numbers == 0);
        has_caption |= above->width > 1 || memmem(line, row->start - above->start, ": ", 2);
        bool is_name = row->width == 1 && row->numbers == 0 && row->words > 0 && row->words <= MOST_WORDS &&
                       sample.bytes[row->start] != '#';
        bool is_set_off = row->after_gap && gaps == 1 && all_phrases && (i == 1 || has_caption);
        bool heads_column =
            (all_phrases || (i == 1 && row->after_gap)) && i + 2 < shapes->count && heads_numbers(shapes, i);
        if (is_name && (all_comments || is_set_off || heads_column))
            return i;
    }
    return 0;
}

/* The first row that is not a title, or -1 if that is in doubt. */
static int row_below_titles(const Window *window, const Shapes *shapes, Error *err)
{
    int i = 0;
    for (; i < MOST_TITLES && i + 1 < shapes->count; i++) {
        const Shape *row = &shapes->rows[i], *next = row + 1;
        bool title = is_narrow(shapes, i, next->after_gap) || is_sparse(shapes, i);
        bool next_is_data = row->filled > 1 ? next->numbers > 0 : next->numbers == next->filled;
        if (title && (next->after_gap || !next_is_data || is_narrow(shapes, i + 1, true)))
            continue;
        if (title)
            refuse(err, "this could be a title, or a header with fewer fields than the rows; put an empty row below a "
                        "title, or name every column and put a field that holds the separator in quotes");
        else if (next->after_gap && heads_numbers(shapes, i + 1))
            refuse(err,
                   "this could be a title, or the header; if the header is on %s, remove the title, and otherwise "
                   "the empty row",
                   window_where(window, window->bytes + next->start).text);
        else
            break;
        error_prepend(err, "%s, %s", window->name, window_where(window, window->bytes + row->start).text);
        return -1;
    }
    return i;
}

int64_t count_whole_lines(const CsvLayout *layout, const char *row, int64_t length, int64_t *lines)
{
    int64_t whole = *lines = 0;
    for (const char *at = row, *end; at < row + length; at = end + 1) {
        end = memchr(at, layout->dialect.newline, row + length - at);
        end = end ? end : row + length;
        /* A later line that starts with a tab is more likely indented than a row with no first cell. */
        bool indented = at > row && *at == '\t';
        if (!is_blank(at, end - at)) {
            ++*lines;
            whole += !indented && count_byte(at, end - at, layout->dialect.separator) + 1 == layout->columns;
        }
    }
    return whole;
}

/* A real cell can look like rows by chance, as "Dear Ann,\nthanks" does. But its separators are mostly punctuation,
 * with a space or a line break after them, and in a file that has other such cells a short match proves nothing. */
bool quotes_join_rows(const CsvLayout *layout, const char *row, int64_t length)
{
    enum { BEYOND_CHANCE = 8 }; /* lines */
    Dialect dialect = layout->dialect;
    const char *end = row + length, *first_end = memchr(row, dialect.newline, length - 1);
    if (!first_end || layout->columns < 2)
        return false;
    const char *last = (const char *)memrchr(row, dialect.newline, length - 1) + 1;
    int64_t lines, punctuation = 0;
    if (count_whole_lines(layout, row, first_end - row, &lines) == 0 ||
        count_whole_lines(layout, last, end - last, &lines) == 0)
        return false;
    int64_t whole = count_whole_lines(layout, row, length, &lines);
    for (const char *at = row; (at = memchr(at, dialect.separator, end - at - 1)); at++)
        punctuation += at[1] == '\r' || at[1] == '\n' || (at[1] == ' ' && !dialect.padded);
    bool may_be_chance = layout->has_line_breaks || dialect.padded || memmem(row, length, "\"\"", 2);
    return 4 * whole > 3 * lines && 2 * punctuation < (lines - 1) * (layout->columns - 1) &&
           (!may_be_chance || lines >= BEYOND_CHANCE);
}

static bool has_line_breaks_in_cells(Sample sample, const CsvLayout *layout)
{
    AUTO_CELLS cells = {0};
    bool faulty, has_quotes = memchr(sample.bytes, '"', sample.count) != NULL;
    for (int64_t from = layout->header_at; has_quotes && sample_row(sample, from, layout->dialect, &cells, &faulty);
         from += cells.length)
        if (memchr(sample.bytes + from, layout->dialect.newline, cells.length - 1) &&
            !quotes_join_rows(layout, sample.bytes + from, cells.length))
            return true;
    return false;
}

/* Whether a row that was split with quotes comes from a writer that does not quote: it has a quote inside a bare cell,
 * or its quotes hide separators and line breaks without which each of its lines is a whole row. */
static bool is_unquoted(const CsvLayout *layout, const Cells *cells, const char *row)
{
    int64_t lines;
    if (cells->bare_quote || !cells->needed_quote)
        return cells->bare_quote;
    if (count_whole_lines(layout, row, cells->length, &lines) < lines)
        return false;
    return cells->ends.count != layout->columns ||
           (lines > 1 && layout->columns > 1 && !memmem(row, cells->length, "\"\"", 2));
}

/* pandas and spreadsheets quote TSV as they do CSV, while GLUE and most scripts just join cells with tabs. Each leaves
 * rows that the other would not have written, and the majority decides. */
static void judge_tsv_quotes(Sample sample, CsvLayout *layout)
{
    AUTO_CELLS cells = {0};
    int64_t special = 0, ordinary = 0;
    bool faulty;
    for (int64_t from = layout->header_at; sample_row(sample, from, layout->dialect, &cells, &faulty);
         from += cells.length) {
        if (faulty || is_unquoted(layout, &cells, sample.bytes + from))
            ordinary++;
        else
            special += cells.needed_quote || (from == layout->header_at && sample.bytes[from] == '"');
    }
    layout->dialect.quoted = special >= ordinary;
    layout->dialect.padded &= layout->dialect.quoted;
    layout->quotes_unknown = special == ordinary;
}

CellsStatus layout_split(const CsvLayout *layout, Cells *cells, const char *bytes, int64_t count, bool last)
{
    Dialect dialect = layout->dialect;
    CellsStatus status = cells_split(cells, dialect, bytes, count, last);
    if (layout->is_sheet && status == CELLS_OK)
        cells_pad(cells, layout->columns);
    if (!layout->quotes_unknown || (status == CELLS_UNFINISHED && !last) ||
        (status == CELLS_OK && !is_unquoted(layout, cells, bytes)))
        return status;
    dialect.quoted = false;
    return cells_split(cells, dialect, bytes, count, last);
}

static Sample sample_of(const Window *window, bool whole)
{
    int64_t count = whole ? window->count : min64(window->count, SAMPLE_SIZE);
    return (Sample){window->bytes, count, window->ended && count == window->count};
}

char row_ending(const Window *window)
{
    if (window->sheet)
        return SHEET_ROW_END;
    const char *ending = window->bytes + strcspn(window->bytes, "\r\n");
    return *ending == '\r' && ending[strspn(ending, "\r")] != '\n' ? (char)'\r' : window->newline;
}

/* As a spreadsheet program does when it saves CSV. */
static void pad_rows(Shapes *shapes)
{
    int64_t widest = 0;
    for (int i = 0; i < shapes->count; i++)
        widest = max64(widest, shapes->rows[i].width);
    for (int i = 0; i < shapes->count; i++)
        shapes->rows[i].cells = widest;
}

bool sniff_layout(Window *window, SniffHints hints, CsvLayout *layout, Error *err)
{
    window->newline = row_ending(window);
    Sample sample = sample_of(window, hints.whole_table);
    *layout = window->sheet ? (CsvLayout){{',', SHEET_ROW_END, .quoted = true}, .is_sheet = true}
                            : (CsvLayout){.dialect = choose_dialect(sample, window->newline, hints)};
    Shapes shapes = measure_rows(sample, layout->dialect, hints.column);
    if (layout->is_sheet)
        pad_rows(&shapes);
    if (shapes.count == 0)
        return strspn(window->bytes, " \t\r\n,;|\"`") == (size_t)window->count ||
               refuse(err, "%s has no header row of at most %d columns in its first %s", window->name, MOST_CELLS,
                      human_bytes(SAMPLE_SIZE).text);
    int named = named_row(&shapes);
    int header = hints.no_header ? typical_row(&shapes) : named;
    int lone = shapes.rows[typical_row(&shapes)].cells == 1 ? row_below_lone_titles(sample, &shapes) : 0;
    if (header < 0)
        header = lone > 0 ? lone : row_below_titles(window, &shapes, err);
    if (header < 0)
        return false;
    layout->columns = shapes.rows[header].cells;
    layout->header_at = hints.no_header ? 0 : shapes.rows[header].start;
    layout->has_title = !hints.no_header && header > 0;
    layout->names_column = named >= 0;
    if (layout->is_sheet)
        return true;
    if (layout->columns == 1) /* every separator ranks alike */
        layout->dialect.separator = hints.usual;
    if (layout->dialect.separator == '\t')
        judge_tsv_quotes(sample, layout);
    layout->has_line_breaks = has_line_breaks_in_cells(sample, layout);
    return true;
}

bool sniff_table(const Window *window)
{
    enum { LEAST_ROWS = 3 };
    for (const char *separator = "\t;|"; *separator; separator++) {
        Dialect dialect = {.separator = *separator, .newline = row_ending(window), .quoted = true};
        Shapes shapes = measure_rows(sample_of(window, false), dialect, NULL);
        int64_t cells = shapes.rows[typical_row(&shapes)].cells;
        int alike = 0;
        for (int i = 0; i < shapes.count; i++)
            alike += shapes.rows[i].cells == cells && shapes.rows[i].filled > 1;
        if (*separator == '\t' ? 2 * alike > shapes.count : alike >= LEAST_ROWS && 10 * alike >= 9 * shapes.count)
            return true;
    }
    return false;
}
