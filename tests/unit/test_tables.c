/* Table files, question files and the encoding. tests/python/test_table_encoding.py compares that with transformers. */
#include <math.h>

#include "base/words.h"
#include "support/tables.h"
#include "tasks/tables/encoding.h"
#include "tasks/tables/questions.h"

static char *spelt(const Table *table)
{
    Buffer text = {0};
    for (int64_t row = HEADER_ROW; row < table->rows; row++)
        for (int64_t column = 0; column < table->columns; column++)
            buffer_printf(&text, "%s%c", table_cell(table, row, column), column + 1 < table->columns ? '|' : '/');
    return text.items;
}

static void assert_reads_as(const char *file, const char *expected)
{
    Error err;
    AUTO(Table) *table = table_read(scratch_text("table.csv", file), (TableReading){0}, &err);
    assert_ok(table, err);
    AUTO_FREE char *found = spelt(table);
    assert_string_equal(found, expected);
}

static void spreadsheets_give_the_clean_table(void **state)
{
    (void)state;
    static const char *const files[] = {
        "Town,Sold,Note\nAyr,\"1,5\",\"a\n\"\"b\"\"\"\nEly,\"2,5\",\n",
        "\xef\xbb\xbfTown;Sold;Note\r\nAyr;1,5;\"a\r\n\"\"b\"\"\"\r\nEly;2,5;\r\n",
        "Town\tSold\tNote\rAyr\t1,5\t\"a\n\"\"b\"\"\"\rEly\t2,5",
        "sep=;\nTown;Sold;Note;\nAyr;1,5;\"a\n\"\"b\"\"\";\nEly;2,5;;\n",
        "Sales;;\n;;\nTown;Sold;Note\n\nAyr;1,5;\"a\n\"\"b\"\"\"\n;;\nTown;Sold;Note\nEly;2,5\n\n\n",
        ",,Sales\nTown,Sold,Note\nAyr,\"1,5\",\"a\n\"\"b\"\"\"\nEly,\"2,5\",\n",
        "| Town | Sold | Note |\n|---|--:|---|\n| Ayr | 1,5 | \"a\n\"\"b\"\"\"|\n| Ely | 2,5 | |\n",
        "Sales, 2024\nTown;Sold;Note\nAyr;1,5;\"a\n\"\"b\"\"\"\nEly;2,5; \n",
        ",,,\n,Town,Sold,Note\n,Ayr,\"1,5\",\"a\n\"\"b\"\"\"\n,Ely,\"2,5\",\n",
        "Sales\nExported,today\n\nTown, Sold, Note\nAyr, \"1,5\", \"a\n\"\"b\"\"\"\nEly, \"2,5\", \n",
        "\"Town\",\"Sold\",\"Note\"\n\"Ayr\",\"1,5\",\"a\n\\\"b\\\"\"\n\"Ely\",\"2,5\",\"\"\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_reads_as(files[i], "Town|Sold|Note/Ayr|1,5|a\n\"b\"/Ely|2,5|/");
}

static void what_looks_like_part_of_the_table_is_told_from_it(void **state)
{
    (void)state;
    assert_reads_as("Town, land;Sold, kg\nAyr, UK;1,5\nEly, UK;2,5\n", "Town, land|Sold, kg/Ayr, UK|1,5/Ely, UK|2,5/");
    assert_reads_as("Town, land|Sold, kg\nAyr, UK|1,5\n", "Town, land|Sold, kg/Ayr, UK|1,5/");
    assert_reads_as("a,b;\n1,2;\n", "a|b;/1|2;/");
    assert_reads_as("```md\n| Town | Sold |\n|---|---|\n| Ayr | 1 |\n```\n", "Town|Sold/Ayr|1/");
    assert_reads_as("Town,Sold\n\nAyr,1\nEly,2\n", "Town|Sold/Ayr|1/Ely|2/");
    assert_reads_as("Town,Land\n\nAyr,UK\nEly,UK\n", "Town|Land/Ayr|UK/Ely|UK/");
    assert_reads_as("Town,Sold\n\nAyr,none\n\nEly,2\n\nRye,3\n", "Town|Sold/Ayr|none/Ely|2/Rye|3/");
}

static void odd_tables_are_kept_as_they_are(void **state)
{
    (void)state;
    assert_reads_as("Name\nAnn\n\"Lee, Bo\"\n", "Name/Ann/Lee, Bo/");
    assert_reads_as(",Sold\nAyr,1\nEly,2\n", "|Sold/Ayr|1/Ely|2/");
    assert_reads_as(",,Sold\nAyr,UK,1\nEly,UK,2\n", "||Sold/Ayr|UK|1/Ely|UK|2/");
    assert_reads_as("Sales,,,today\n\na,b,c,d\n1,2,3,4\n", "a|b|c|d/1|2|3|4/");
    assert_reads_as("a,a,\n1,2,3\n", "a|a|/1|2|3/");
    assert_reads_as("Sales\nTown,2019,2020\nAyr,1,2\n", "Town|2019|2020/Ayr|1|2/");
    assert_reads_as("\"Path\",\"Size\"\n\"C:\\\",\"5\"\" nail\"\n", "Path|Size/C:\\|5\" nail/");
    assert_reads_as("Song\tYear\n\"Help\" (live)\t1965\n", "Song|Year/\"Help\" (live)|1965/");
}

static void totals_and_units_are_not_data(void **state)
{
    (void)state;
    static const char *const files[] = {
        "Town,Sold\nAyr,1.5\nEly,2\nRye,4\nTotal,7.5\n",
        "Town,Sold\nAyr,1.5\nEly,2\nRye,4\n,\nGrand total:,7.5\nAverage,2.5\n",
        "Town,Sold\nAyr,1.5\nEly,2\nNorth Total,3.5\nRye,4\nSouth Total,4\nTOTAL,7.5\n",
        "Town,Sold\nTotal,7.5\nAyr,1.5\nEly,2\nRye,4\n",
        "Town,Sold\nAyr,1.5\nEly,2\nRye,4\n,7.5\n",
        "Town,Sold\nAyr,1.5\nEly,2\nRye,4\nTotal,\n",
        "Town,Sold\n,kg\nAyr,1.5\nEly,2\nRye,4\nTotal,90\n",
        "Town,Sold\n(name),%\nAyr,1.5\nEly,2\nRye,4\n",
    };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        assert_reads_as(files[i], "Town|Sold/Ayr|1.5/Ely|2/Rye|4/");
    assert_reads_as("Town;Sold\nAyr;1.200\nEly;0,5\nSumme;1.200,5\n", "Town|Sold/Ayr|1.200/Ely|0,5/");
    assert_reads_as("Town,Sold,\n,2023,2024\nAyr,1,2\n", "Town|Sold 2023|Sold 2024/Ayr|1|2/");

    assert_reads_as("Firm,Sold\nBP,3\nEni,2\nShell,4\nTotal,5\n", "Firm|Sold/BP|3/Eni|2/Shell|4/Total|5/");
    assert_reads_as("Film,Year\nUp,1990\nTotal Recall,1990\n", "Film|Year/Up|1990/Total Recall|1990/");
    assert_reads_as("Town,Sold\nAyr,many\nEly,2\nRye,4\n", "Town|Sold/Ayr|many/Ely|2/Rye|4/");
    assert_reads_as("a,b\nn/a,-\n1,2\n3,4\n", "a|b/n/a|-/1|2/3|4/");
}

static void a_title_is_told_from_the_header_of_one_column(void **state)
{
    (void)state;
    assert_reads_as("Staff list\n\nName\nAnn\nBob\n", "Name/Ann/Bob/");
    assert_reads_as("Staff, 2024\nExported today\n\nName\nAnn\nBob\nCy\n", "Name/Ann/Bob/Cy/");
    assert_reads_as("Sales by day\nSold\n1\n2\n", "Sold/1/2/");
    assert_reads_as("# Exported: today\n# By: me\nName\nAnn\nBob\n", "Name/Ann/Bob/");
    assert_reads_as("Full name\nAnn Lee\n\nBob\nCy\n", "Full name/Ann Lee/Bob/Cy/");
    assert_reads_as("Name\n\nAnn\nBob\n", "Name/Ann/Bob/");
    assert_reads_as("Units sold\nn/a\n1\n2\n", "Units sold/n/a/1/2/");
    assert_reads_as("Full name\n\nAnn\n\nBob\n\nCy\n", "Full name/Ann/Bob/Cy/");
}

static void a_table_longer_than_its_sample_is_read_to_the_end(void **state)
{
    (void)state;
    enum { ROWS = 200000 };
    AUTO_FREE Buffer file = {0};
    buffer_printf(&file, ",n,text,\n");
    for (int row = 0; row < ROWS; row++)
        buffer_printf(&file, ",%d,\"a\r\nb\",%s\r\n%s", row, row == ROWS - 1 ? "late" : "",
                      row % 1000 ? "" : ",,,\r\n");
    Error err;
    AUTO(Table) *table = table_read(scratch_text("table.csv", file.items), (TableReading){0}, &err);
    assert_ok(table, err);
    assert_true(table->rows == ROWS && table->columns == 3);
    for (int32_t row = 0; row < ROWS; row++) {
        assert_true(strtol(table_cell(table, row, 0), NULL, 10) == row && equal(table_cell(table, row, 1), "a\nb"));
        assert_int_equal(table_file_coordinate(table, (Coordinate){row, 0}).row, row + ceil_div(row, 1000));
    }
    assert_string_equal(table_cell(table, ROWS - 1, 2), "late");
}

static void unclear_tables_are_refused_by_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a,b\n1,2\n3,4,5\n6,7\n", "line 3: the row has 3 fields but the header, on line 1, has 2"},
        {"a,b\nx,1,000\ny,2,000\n", "line 2: the row has 3 fields"},
        {"a,b\nx,1,000,000\ny,2,000,000\n", "line 1: this could be a title"},
        {"People\n1,200\n3,400\n", "line 1: this could be a title"},
        {"Sales,today\n\nTown,Sold\nAyr,1\nEly,2\n", "line 1: this could be a title, or the header"},
        {"a,b\n1,2\n3,\"4\n5,6\n", "line 3: a quote opens a field"},
        {"a,b\n1,caf\xe9\n", "line 2: the text is not UTF-8"},
        {"PK\x03\x04", "save it as text or CSV"},
        {"a,b\n,\n", "but no rows"},
        {"\n,,\n", "is empty"},
        {"", "is empty"},
    };
    Error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(table_read(scratch_text("table.csv", cases[i][0]), (TableReading){0}, &err), err, cases[i][1]);
}

static void numbers_are_read_with_either_decimal_sign(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        double number;
    } numbers[] = {{"120,5", 120.5},    {"0,125", 0.125}, {"1234,567", 1234.567}, {"-1.234,5", -1234.5},
                   {"1 234,5", 1234.5}, {"1,200", 1200},  {"1.200", 1.2},         {"1,20,000.5", 120000.5},
                   {" +.5e1 ", 5},      {"7.", 7}};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        assert_true(answer_number(numbers[i].text) == numbers[i].number);
    static const char *const others[] = {"", "-", ",", "1,2,3", "10,20,30", "1 2", "5.3.2014", "3-1", "1e999", "0x10"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_true(isnan(answer_number(others[i])));
}

static const char PEOPLE[] = "Name,Age,Town\nAnn Lee,41,Ayr\nBob,30,Ayr\n\"Zoë (guest)[1]\",\"1,200\",\"Ely, Cambs\"\n";

static QuestionSet *read_questions(const char *name, const char *text)
{
    scratch_text("people.csv", PEOPLE);
    const char *path = scratch_text(name, text);
    Error err;
    QuestionSet *set = questions_read(&path, 1, (TableReading){0}, &err);
    assert_ok(set, err);
    return set;
}

/* Each question's problem, or else its cells or why it has none, must contain what is expected. */
static void assert_outcomes(const QuestionSet *set, const char *const *expected, int64_t count)
{
    assert_int_equal(set->questions.count, count);
    for (int64_t i = 0; i < count; i++) {
        const Question *question = &set->questions.items[i];
        AUTO_FREE Buffer found = {0};
        const char *why = question->problem ? question->problem : question->unlocated;
        buffer_printf(&found, "%" PRId64 ":%s", question->line, why ? why : "");
        for (int64_t c = 0; c < question->cells.count && !why; c++)
            buffer_printf(&found, " %d,%d", question->cells.items[c].row, question->cells.items[c].column);
        buffer_printf(&found, ".");
        assert_contains(found.items, expected[i]);
    }
}

static void answers_are_found_from_their_text(void **state)
{
    (void)state;
    AUTO(QuestionSet) *set = read_questions("simple.csv", "Table File;Question;Answer\n"
                                                          "people.csv;a;ANN  lee\n"
                                                          "people.csv;b;zoe\n"
                                                          "people.csv;c;Ely,Cambs\n"
                                                          "people.csv;d;Bob, Ann Lee\n"
                                                          "people.csv;e;[u'Zo\\xeb', 41]\n"
                                                          "people.csv;f;1,200\n"
                                                          "people.csv;g;Ayr\n"
                                                          "people.csv;h;30,41\n"
                                                          "lost.csv;i;Bob\n"
                                                          "people.csv;;Bob\n");
    const char *const expected[] = {"2: 0,0.",
                                    "3: 2,0.",
                                    "4: 2,2.",
                                    "5: 1,0 0,0.",
                                    "6: 2,0 0,1.",
                                    "7: 2,1.",
                                    "8:the answer equals several cells",
                                    "9:the answer is no cell",
                                    "10:there is no table file",
                                    "11:its question is empty"};
    assert_outcomes(set, expected, COUNT_OF(expected));
    assert_int_equal(set->tables.count, 1);
    assert_true(set->questions.items[5].labels.number == 1200 && set->questions.items[7].labels.number == 30.41);

    AUTO(QuestionSet) *headless = read_questions("headless.tsv", "people.csv\twho?\tBob\n");
    assert_outcomes(headless, (const char *[]){"1: 1,0."}, 1);
}

static void conversations_are_put_in_order(void **state)
{
    (void)state;
    AUTO(QuestionSet) *set =
        read_questions("sqa.tsv", "id\tannotator\tposition\tquestion\ttable_file\tanswer_coordinates\taggregation\n"
                                  "a\t0\t1\tq\tpeople.csv\t['(1, 1)']\tsum\n"
                                  "a\t1\t0\tq\tpeople.csv\t['(3, 0)']\t\n"
                                  "a\t0\t0\tq\tpeople.csv\t['(0, 0)', '(1, 0)']\tNONE\n"
                                  "a\t1\t1\tq\tpeople.csv\t['(0, 0)']\t\n"
                                  "a\t0\t0\tq\tpeople.csv\t[[2, 2]]\t\n"
                                  "b\t0\t1\tq\tpeople.csv\t['(0, 0)']\t\n"
                                  "c\t0\t0\tq\tpeople.csv\tB2\t\n"
                                  "d\t0\t0\tq\tpeople.csv\t(0, -1)\t\n"
                                  "e\t0\t0\tq\tpeople.csv\t(0, 0)\tMAX\n");
    const char *const expected[] = {"4: 0,0 1,0.",
                                    "2: 1,1.",
                                    "3:the coordinates (3, 0) lie outside",
                                    "5:it follows a question that cannot be asked",
                                    "6: 2,2.",
                                    "7:its conversation has no question at position 0",
                                    "8:answer_coordinates is \"B2\"",
                                    "9:the coordinates (0, -1) lie outside",
                                    "10:aggregation is \"MAX\""};
    assert_outcomes(set, expected, COUNT_OF(expected));
    assert_int_equal(set->questions.items[1].labels.aggregation, OPERATOR_SUM);
}

static void the_text_shows_whether_coordinates_count_skipped_rows(void **state)
{
    (void)state;
    scratch_text("gaps.csv", "Name,Age\nAnn,1\n,\nBob,2\nCy,3\n");
    AUTO(QuestionSet) *set = read_questions("gaps.tsv", "question\ttable_file\tanswer_coordinates\tanswer_text\n"
                                                        "q\tgaps.csv\t(2, 0)\tBob\n"
                                                        "q\tgaps.csv\t(2, 0)\tCy\n"
                                                        "q\tgaps.csv\t(0, 0)\t\n"
                                                        "q\tgaps.csv\t(2, 0)\t\n");
    assert_outcomes(set, (const char *[]){"2: 1,0.", "3: 2,0.", "4: 0,0.", "5:the table has empty rows"}, 4);
}

static void coordinates_may_show_that_a_dropped_row_is_data(void **state)
{
    (void)state;
    scratch_text("repeated.csv", "Boat,Length\nTern,12\nSkua,9\nBoat,Length\n");
    scratch_text("units.csv", "Boat,Length\n,m\nTern,12\nSkua,9\nTotal,21\n");
    AUTO(QuestionSet) *set = read_questions("rows.tsv", "question\ttable_file\tanswer_coordinates\tanswer_text\n"
                                                        "q\trepeated.csv\t(1, 0)\tSkua\n"
                                                        "q\trepeated.csv\t(0, 0), (2, 0)\t['Tern', 'Boat']\n"
                                                        "q\tunits.csv\t(2, 0)\tSkua\n");
    assert_outcomes(set, (const char *[]){"2: 1,0.", "3: 0,0 2,0.", "4: 1,0."}, 3);
    assert_true(set->tables.items[0]->rows == 3 && set->tables.items[1]->rows == 2);
    AUTO(Table) *usual = table_read(set->tables.items[0]->path, (TableReading){0}, &(Error){0});
    assert_true(usual->rows == 2 && table_hash(usual) == table_hash(set->tables.items[0])); /* so both are held out */
}

static Encoding encoded(const char *file, const char *question, EncodingRules rules)
{
    Error err;
    AUTO(Tokenizer) *tokenizer = letter_tokenizer();
    AUTO(Table) *table = table_read(scratch_text("table.csv", file), (TableReading){0}, &err);
    assert_ok(table, err);
    AUTO(TokenizedTable) *tokenized = table_tokenize(table, tokenizer, rules, &err);
    Encoding encoding = {0};
    assert_ok(tokenized && table_encode(tokenized, question, &encoding, &err), err);
    return encoding;
}

/* Of the cell's first token, or -1 if it has none. */
static int32_t type_at(const Encoding *encoding, int32_t row, int32_t column, TokenType type)
{
    for (int64_t t = 0; t < encoding->tokens.count; t++) {
        const int32_t *types = encoding->tokens.items[t].types;
        if (types[TOKEN_ROW] == row + 1 && types[TOKEN_COLUMN] == column + 1)
            return types[type];
    }
    return -1;
}

static void lineages_differ_as_documented(void **state)
{
    (void)state;
    const char *file = "a,b,c,d\n,nan,5,16777216\nx,y,6,16777217\n";
    AUTO_ENCODING later = encoded(file, "fifth", (EncodingRules){64, LINEAGE_TRANSFORMERS});
    AUTO_ENCODING first = encoded(file, "fifth", (EncodingRules){64, LINEAGE_ORIGINAL});
    assert_int_equal(type_at(&later, 0, 0, TOKEN_SEGMENT), -1);
    assert_int_equal(type_at(&first, 0, 0, TOKEN_SEGMENT), 1);
    assert_int_equal(first.ids.count, later.ids.count + 3); /* the blank, and n ##a ##n for [EMPTY] */
    assert_int_equal(type_at(&later, 0, 2, TOKEN_RELATION), 1);
    assert_int_equal(type_at(&first, 0, 2, TOKEN_RELATION), 0);
    assert_int_equal(type_at(&later, 1, 3, TOKEN_RANK), 2);
    assert_int_equal(type_at(&first, 1, 3, TOKEN_RANK), 1);
}

static void a_model_from_bert_reads_the_values_of_spreadsheets(void **state)
{
    (void)state;
    const char *file = "a;b;c;d;e\n2024-03-01;1,5;01/02/2024;(1,200);\n"
                       "2023-12-31;1.200;13/01/2024;$5;x\n"
                       "2024-02-29;1,25;02/01/24;-7%;y\n";
    AUTO_ENCODING ours = encoded(file, "over 1,3 after 2024-02-29", (EncodingRules){256, LINEAGE_PAWL});
    AUTO_ENCODING released = encoded(file, "q", (EncodingRules){256, LINEAGE_TRANSFORMERS});
    static const int ranks[][3] = {{3, 1, 2}, {2, 3, 1}, {3, 2, 1}, {2, 3, 1}}, relations[][3] = {{2, 4, 1}, {2, 2, 4}};
    for (int32_t row = 0; row < 3; row++)
        for (int32_t column = 0; column < 4; column++) {
            assert_int_equal(type_at(&ours, row, column, TOKEN_RANK), ranks[column][row]);
            assert_true(column > 1 || type_at(&ours, row, column, TOKEN_RELATION) == relations[column][row]);
        }
    /* Above, (1,200) is -1.2, since its neighbours have decimal commas. Alone, it is English. */
    AUTO_ENCODING alone = encoded("d;e\n(1,200);x\n$5;y\n-7%;z\n", "q", (EncodingRules){256, LINEAGE_PAWL});
    assert_int_equal(type_at(&alone, 0, 0, TOKEN_RANK), 1);
    assert_int_equal(type_at(&released, 0, 0, TOKEN_RANK), type_at(&released, 2, 0, TOKEN_RANK));       /* both 2024 */
    assert_null(encoding_mark_answer(&ours, &(Coordinates){.items = &(Coordinate){0, 4}, .count = 1})); /* blank */
}

static void a_long_table_is_ranked_whole_and_then_cut(void **state)
{
    (void)state;
    AUTO_FREE Buffer file = {0};
    buffer_printf(&file, "n\n");
    for (int row = 0; row < 10000; row++)
        buffer_printf(&file, "%d\n", 19999 - row);
    AUTO_ENCODING encoding = encoded(file.items, "q", (EncodingRules){.max_length = 512});
    assert_int_equal(encoding.rows, (512 - 4) / 5);
    assert_int_equal(type_at(&encoding, 1, 0, TOKEN_RANK), 9999);
    assert_int_equal(type_at(&encoding, 1, 0, TOKEN_INVERSE_RANK), 2);
    Coordinate cells[] = {{100, 0}, {101, 0}};
    assert_null(encoding_mark_answer(&encoding, &(Coordinates){.items = cells, .count = 1}));
    assert_ptr_equal(encoding_mark_answer(&encoding, &(Coordinates){.items = cells, .count = 2}), &cells[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spreadsheets_give_the_clean_table),
        cmocka_unit_test(what_looks_like_part_of_the_table_is_told_from_it),
        cmocka_unit_test(odd_tables_are_kept_as_they_are),
        cmocka_unit_test(totals_and_units_are_not_data),
        cmocka_unit_test(a_title_is_told_from_the_header_of_one_column),
        cmocka_unit_test(a_table_longer_than_its_sample_is_read_to_the_end),
        cmocka_unit_test(coordinates_may_show_that_a_dropped_row_is_data),
        cmocka_unit_test(a_model_from_bert_reads_the_values_of_spreadsheets),
        cmocka_unit_test(unclear_tables_are_refused_by_line),
        cmocka_unit_test(numbers_are_read_with_either_decimal_sign),
        cmocka_unit_test(answers_are_found_from_their_text),
        cmocka_unit_test(conversations_are_put_in_order),
        cmocka_unit_test(the_text_shows_whether_coordinates_count_skipped_rows),
        cmocka_unit_test(lineages_differ_as_documented),
        cmocka_unit_test(a_long_table_is_ranked_whole_and_then_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
