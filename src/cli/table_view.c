#include "cli/table_view.h"

#include "tokenizer/characters.h"

enum { LONGEST_SHOWN_WHOLE = 50, MOST_MARKED_ROWS = 20 };
enum { WIDEST_CELL = 40, REPLACEMENT = 0xfffd, NON_JOINER = 0x200c, JOINER = 0x200d, ELLIPSIS = 0x2026 };

static int32_t printable(int32_t character)
{
    if (character_is_space(character))
        return ' ';
    bool spells = character == NON_JOINER || character == JOINER;
    return character == NOT_A_CHARACTER || (character_is_control(character) && !spells) ? REPLACEMENT : character;
}

/* Returns the columns that it takes: at most `room`, and an ellipsis if there was more. */
static int64_t append_within(Buffer *out, const char *text, int64_t room)
{
    StringView span = view_of(text);
    int64_t width = 0;
    buffer_append(out, "", 0);
    for (int64_t at = 0; at < span.length;) {
        int32_t character = printable(character_next(span, &at));
        if (width + character_width(character) > room) {
            character_append(out, ELLIPSIS);
            return width + 1;
        }
        character_append(out, character);
        width += character_width(character);
    }
    return width;
}

void append_printable(Buffer *out, const char *text)
{
    append_within(out, text, INT32_MAX);
}

static int *column_widths(const Table *table)
{
    int *widths = NEW_ARRAY(int, table->columns);
    AUTO_FREE Buffer scratch = {0};
    for (int64_t row = HEADER_ROW; row < table->rows; row++)
        for (int64_t column = 0; column < table->columns; column++, scratch.count = 0)
            widths[column] =
                (int)max64(widths[column], append_within(&scratch, table_cell(table, row, column), WIDEST_CELL));
    return widths;
}

static void append_rule(Buffer *out, const int *widths, int64_t columns)
{
    buffer_printf(out, "\n|");
    for (int64_t column = 0; column < columns; column++) {
        for (int i = 0; i < widths[column] + 3; i++)
            buffer_append(out, "-", 1);
        buffer_append(out, "|", 1);
    }
}

/* `numbers` are the rows' own, or NULL. */
static void append_rows(Buffer *out, const Table *table, const Coordinates *marked, const Ids *numbers)
{
    AUTO_FREE int *widths = column_widths(table);
    for (int64_t row = HEADER_ROW, next = 0; row < table->rows; row++) {
        buffer_printf(out, "\n|");
        for (int64_t column = 0; column < table->columns; column++) {
            bool chosen =
                next < marked->count && marked->items[next].row == row && marked->items[next].column == column;
            next += chosen;
            buffer_printf(out, chosen ? "* " : "  ");
            int64_t width = append_within(out, table_cell(table, row, column), WIDEST_CELL);
            buffer_printf(out, "%*s |", widths[column] - (int)width, "");
        }
        if (row == HEADER_ROW)
            append_rule(out, widths, table->columns);
        else if (numbers)
            buffer_printf(out, " row %d", numbers->items[row] + 1);
    }
}

void append_table(Buffer *out, const Table *table, const Coordinates *marked)
{
    if (table->rows <= LONGEST_SHOWN_WHOLE) {
        append_rows(out, table, marked, NULL);
        return;
    }
    AUTO_FREE Ids rows = {0};
    AUTO_FREE Coordinates shown = {0};
    for (int64_t i = 0; i < marked->count; i++) {
        bool is_new = i == 0 || marked->items[i].row != marked->items[i - 1].row;
        if (is_new && rows.count == MOST_MARKED_ROWS)
            break;
        if (is_new)
            ARRAY_PUSH(&rows, marked->items[i].row);
        ARRAY_PUSH(&shown, (Coordinate){(int32_t)rows.count - 1, marked->items[i].column});
    }
    if (rows.count == 0)
        return;
    AUTO(Table) *excerpt = table_excerpt(table, &rows, NULL);
    append_rows(out, excerpt, &shown, &rows);
    if (shown.count < marked->count)
        buffer_printf(out, "\n(and %" PRId64 " more marked cells)", marked->count - shown.count);
}
