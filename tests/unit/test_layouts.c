/* How the rows of a file become pairs: known layouts, numbered columns, and the advice where neither applies. */
#include "base/random.h"
#include "base/words.h"
#include "data/pairs/pair_reader.h"
#include "support/test.h"

#define COLUMNS(from, to)                              \
    {                                                  \
        .source.column = (from), .target.column = (to) \
    }
#define PROMPTED                 \
    {                            \
        .source_is_prompt = true \
    }

/* The pairs as "source>target|target;", with a bad one as "[message];" and a broken file as "[[message]]". */
static char *read_all(PairReader *reader)
{
    Buffer text = {0};
    buffer_append(&text, "", 0);
    PairRecord pair;
    Error err;
    for (RecordStatus status; (status = pair_reader_next(reader, &pair, &err)) != RECORD_END;) {
        if (status == RECORD_BROKEN) {
            buffer_printf(&text, "[[%s]]", err.message);
            break;
        }
        if (status == RECORD_BAD)
            buffer_printf(&text, "[%s]", err.message);
        else
            buffer_printf(&text, "%s", pair.text ? pair.text->prompt : "ids");
        for (int64_t i = 0; pair.text && i < pair.text->references.count; i++)
            buffer_printf(&text, "%c%s", i ? '|' : '>', pair.text->references.items[i]);
        buffer_printf(&text, ";");
    }
    return text.items;
}

/* In `contents` a ` stands for a double quote. */
static const char *write_file(const char *name, const char *contents)
{
    AUTO_FREE char *text = string_copy(contents);
    for (char *c = text; (c = strchr(c, '`'));)
        *c = '"';
    return scratch_text(name, text);
}

static PairReader *open_file(const char *name, const char *contents, PairFormat format)
{
    Error err;
    assert_ok(pair_format_check(&format, &err), err);
    PairReader *reader = pair_reader_open(write_file(name, contents), &(RecordOptions){.name = name}, &format, &err);
    assert_ok(reader, err);
    return reader;
}

typedef struct {
    const char *name, *contents, *expected;
    PairFormat format;
} Case;

static void check_cases(const Case *cases, size_t count, bool whole)
{
    for (const Case *c = cases; c < cases + count; c++) {
        AUTO(PairReader) *reader = open_file(c->name, c->contents, c->format);
        AUTO_FREE char *actual = read_all(reader);
        if (whole)
            assert_string_equal(actual, c->expected);
        else
            assert_contains(actual, c->expected);
    }
}

#define NESTED_SQUAD                                                                                                 \
    "{`version`: `v2.0`, `data`: [{`title`: `E`, `paragraphs`: []}, {`title`: `T`, `paragraphs`: [{`context`: `c`, " \
    "`qas`: [{`question`: `q`, `answers`: [{`text`: `a`, `answer_start`: 1}, {`text`: `b`}]}, {`question`: `r`, "    \
    "`answers`: [], `plausible_answers`: [{`text`: `p`}], `is_impossible`: true}]}, {`qas`: [{`question`: `s`, "     \
    "`answers`: [{`text`: `e`}]}], `context`: `d`}]}]}"

static void known_layouts_make_pairs(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"a.json",
         "[{`instruction`: `i`, `input`: `n`, `output`: `o`}, {`instruction`: `j`, `input`: ``, `output`: `p`}]",
         .expected = "i\n\nn>o;j>p;"},
        {"a.jsonl",
         "{`instruction`: `i`, `output`: `o`}\n{`output`: `p`, `input`: `n`, `instruction`: `j`}\n"
         "{`instruction`: `k`, `output`: `q`}\n{`system`: `s`, `instruction`: `l`, `history`: [[`u`, `v`]], `output`: "
         "`r`}",
         .expected = "i>o;j\n\nn>p;k>q;s\n\nu\n\nv\n\nl>r;"},
        {"a.jsonl", "{`instruction`: `i`, `input`: NaN, `output`: `o`}\n{`instruction`: `j`, `output`: `p`}",
         .expected = "i>o;j>p;"},
        {"a.csv", "Instruction,Context,Response,category\ni,c,r,qa\n", .expected = "i\n\nc>r;"},
        {"a.csv", "instruction,input,output,text\nadd,1 2,3,### add 1 2 ### 3\n", .expected = "add\n\n1 2>3;"},
        {"a.csv", "instruction,input,output,prompt\nadd,1 2,3,Please add 1 2\n", .expected = "add\n\n1 2>3;"},
        {"a.csv", "source,instruction,output\ncot/gsm8k,i,o\n", .expected = "i>o;"},
        {"a.csv", "question,answer,text\nwhy,so,Q: why A: so\n", .expected = "why>so;"},
        {"a.csv", "id,system_prompt,question,response\n1,s,q,r\n2,,p,t\n", .expected = "s\n\nq>r;p>t;"},
        {"a.csv", ",prefix,input_text,target_text\n0,to French,door,porte\n1,,a,b\n",
         .expected = "to French: door>porte;a>b;"},
        {"a.json", NESTED_SQUAD,
         .expected = "question: q context: c>a|b;question: r context: c>unanswerable;question: s context: d>e;"},
        {"a.json", "[{`context`: `c`, `qas`: [{`question`: `q`, `answers`: [{`text`: `a`}]}]}]",
         .expected = "question: q context: c>a;"},
        {"a.jsonl",
         "{`context`: `c`, `question`: `q`, `answers`: {`answer_start`: [1], `text`: [`a`]}}\n"
         "{`context`: `c`, `question`: `r`, `answers`: {`answer_start`: [], `text`: []}}",
         .expected = "question: q context: c>a;question: r context: c>unanswerable;"},
        {"a.csv",
         "context,question,answers\nc,q,`{'text': array(['a\\xa0\\u20ac', ``it's``], dtype=object), 'answer_start': "
         "array([1, 2], dtype=int32)}`\n",
         .expected = "question: q context: c>a\u00a0€|it's;"},
        {"a.jsonl", "{`question`: `q`, `answer`: true, `passage`: `p`}", .expected = "question: q context: p>true;"},
        {"a.csv", "question,answers\nq,`['a', 'b']`\n", .expected = "q>a|b;"},
        {"a.csv", "System Prompt,inputText,Response\ns,i,r\n", .expected = "s\n\ni>r;"},
        {"a.csv", "premise,hypothesis,label\np,h,2\n", .expected = "premise: p hypothesis: h>2;"},
        {"a.txt", "__label__a one, two\n\n__label__a __label__b three  four\nfive __label__c\nx__label__y __label__d\n",
         .expected = "one, two>a;three  four>a b;five>c;x__label__y>d;"},
        {"a.tsv", "__label__a\tone\n__label__b\ttwo\n", .expected = "one>a;two>b;"},
        {"a.jsonl", "{`source`: 1.50, `target`: 1e3}", .expected = "1.50>1e3;"},
        {"a.jsonl", "{`input_ids`: [1], `labels`: [2]}", .expected = "ids;"},

        /* One object is the whole table. */
        {"a.json", "{`text`: {`0`: `a`, `7`: `b`}, `label`: {`0`: 1, `7`: 0}}", .expected = "a>1;b>0;"},
        {"a.json", "{`0`: {`text`: `a`, `label`: 1}, `1`: {`text`: `b`, `label`: 0}}", .expected = "a>1;b>0;"},
        {"a.json", "{`columns`: [`text`, `label`], `index`: [0, 1], `data`: [[`a`, 1], [`b`, 0]]}",
         .expected = "a>1;b>0;"},
        {"a.json", "{`text`: [`a`, `b`], `label`: [1, 0]}\n", .expected = "a>1;b>0;"},
        {"a.json", "{\n`version`: 1, `data`: [{`text`: `a`, `label`: 1}, {`text`: `b`, `label`: 0}]}\n",
         .expected = "a>1;b>0;"},
        {"a.json", "{`instruction`: `i`, `examples`: [{`input`: `a`, `output`: `b`}]}", .expected = "i\n\na>b;"},
        {"a.json", "{`q`: `a`, `r`: `b`, `items`: [{`x`: 1}, {`x`: 2}]}", "a>b;", COLUMNS("q", "r")},
        {"a.json", "{`q`: {`t`: `a`}, `r`: {`t`: `b`}}", "a>b;", COLUMNS("q.t", "r.t")},
        {"a.json", "{`text`: `a`, `label`: 1, `items`: [{`x`: 1}, {`x`: 2}]}", .expected = "a>1;"},

        /* Lists as targets. */
        {"a.jsonl", "{`text`: `a`, `label`: `x`}\n{`text`: `b`, `label`: [`x`, `y`]}", .expected = "a>x;b>x y;"},
        {"a.csv", "text,tags\na,`['x', 'y']`\nb,[3]\n", "a>x y;b>3;", COLUMNS(NULL, "tags")},
        {"a.csv", "question,answer\nq,`['a', 'b']`\nr,c\n", .expected = "q>a|b;r>c;"},
        {"a.csv", "question,answer\nq,`[0, 1]`\n", .expected = "q>[0, 1];"},
        {"a.csv", "input,output\ni,`['a', 'b']`\n", .expected = "i>['a', 'b'];"},

        /* One side is named. */
        {"a.csv", "instruction,input,good,bad\ni,n,g,b\n", "i\n\nn>g;", COLUMNS(NULL, "good")},
        {"a.csv", "instruction,input,output\ni,n,o\n", "n>i;", COLUMNS(NULL, "instruction")},
        {"a.csv", "instruction,input,output\ni,n,o\n", "n>o;", COLUMNS("input", NULL)},
        {"a.json", NESTED_SQUAD, "T q>a|b;T r>unanswerable;T s>e;", {.source.template = "{title} {question}"}},
        {"a.txt", "__label__a one\n", "topic: one>a;", {.source.template = "topic: {text}"}},
        {"a.jsonl", "{`words`: [`a`, [`b`, null]], `tags`: [1, 2]}", "a b>1 2;", COLUMNS("words.*", "tags.*")},

        /* Without an encoder. */
        {"a.csv", "instruction,output\ni,o\n", "i\n>o;", PROMPTED},
        {"a.txt", "__label__a one\n", "one\n>a;", PROMPTED},
        {"a.csv", "source,target\ns,t\n", "s>t;", PROMPTED},
    };
    check_cases(cases, COUNT_OF(cases), true);
}

static void multiple_choice_has_letters(void **state)
{
    (void)state;
#define AB "q\nA. x\nB. y>"
    static const Case cases[] = {
        {"a.jsonl", "{`question`: `q`, `choices`: [`x`, `y`], `answer`: `(b)`}", .expected = AB "B;"},
        {"a.jsonl", "{`question`: `q`, `options`: [`x`, `y`], `answer`: `Y `}", .expected = AB "B;"},
        {"a.jsonl", "{`question`: `q`, `options`: [`A)x`, `B) y`], `correct`: `B. y`}", .expected = AB "B;"},
        {"a.jsonl", "{`question`: `q`, `options`: {`A`: `x`, `B`: `y`}, `answer`: `y`, `answer_idx`: `B`}",
         .expected = AB "B;"},
        {"a.jsonl",
         "{`question`: `q`, `choices`: {`text`: [`x`, `y`], `label`: [`A`, `B`]}, `answerKey`: `B`}\n"
         "{`question`: `q`, `choices`: {`text`: [`x`, `y`], `label`: [`1`, `2`]}, `answerKey`: `1`}",
         .expected = AB "B;" AB "A;"},
        {"a.jsonl",
         "{`question`: {`stem`: `q`, `choices`: [{`text`: `x`, `label`: `A`}, {`text`: `y`, `label`: `B`}]}, "
         "`answerKey`: `A`}",
         .expected = AB "A;"},
        {"a.jsonl", "{`question`: `q`, `answers`: [`x`, `y`], `correct`: 0}", .expected = AB "A;"},
        {"a.jsonl", "{`question`: `q`, `mc_options`: [`x`, `y`], `answer`: `B`}", .expected = AB "B;"},
        {"a.csv", "question,A,B,C,answer\nq,x,y,,b\n", .expected = AB "B;"},
        {"a.csv", "Question,Option A,Option B,Correct\nq,x,y,x\n", .expected = AB "A;"},
        {"a.csv", "sentence,option1,option2,answer\nq,x,y,1\nq,x,y,2.0\n", .expected = AB "A;" AB "B;"},
        {"a.csv", "question,choices,answer\nq,`['x', 'y']`,1\nq,['x' 'y'],0\n", .expected = AB "B;" AB "A;"},
        {"a.jsonl", "{`article`: `p`, `question`: `q`, `options`: [`x`, `y`], `answer`: `A`}",
         .expected = "p\n" AB "A;"},
        {"a.jsonl", "{`question`: `q`, `answer`: `z`}\n{`question`: `q`, `choices`: [`x`, `y`], `answer`: `B`}",
         .expected = "q>z;" AB "B;"},
        {"a.jsonl",
         "{`question`: `q`, `choices`: [`1`, `0`], `answer`: 0}\n{`question`: `q`, `choices`: [`x`, `y`], `answer`: 0}",
         .expected = "q\nA. 1\nB. 0>A;" AB "A;"},
        {"a.csv", "question,A,B,answer\nq,2,1,1\nq,7,9,9\n", .expected = "q\nA. 2\nB. 1>B;q\nA. 7\nB. 9>B;"},
        {"a.csv", "question,A,B,answer\nq,x,y,1\n", AB "A;", {.target.template = "{answer:|A|B|C|D|E}"}},
        {"a.csv", "question,A,B,answer,why\nq,x,y,A,so\n", AB "so;", COLUMNS(NULL, "why")},
        {"a.csv", "question,A,B,answer\nq,x,y,y\n", "q>y;", COLUMNS("question", NULL)},
    };
    check_cases(cases, COUNT_OF(cases), true);
}

/* Whatever the order of the rows, an index gets its own letter or, if the file leaves the base open, none. */
static void an_index_is_never_misread(void **state)
{
    (void)state;
    Random random = {.key = 3};
    for (int trial = 0; trial < 200; trial++) {
        int base = random_below(&random, 2), count = 2 + random_below(&random, 4);
        int rows = trial % 50 ? 1 + random_below(&random, 4) : 500;
        bool is_settled = false;
        AUTO_FREE Buffer file = {0}, expected = {0};
        for (int row = 0; row < rows; row++) {
            int answer = rows < 500 ? (int)random_below(&random, count) : (base ? row : rows - 1 - row) * count / rows;
            is_settled |= answer == (base ? count - 1 : 0);
            buffer_printf(&file, "{`question`: `q`, `answer`: %d, `choices`: [", answer + base);
            buffer_printf(&expected, "q");
            for (int i = 0; i < count; i++) {
                buffer_printf(&file, "`c%d`%s", i, i < count - 1 ? ", " : "]}\n");
                buffer_printf(&expected, "\n%c. c%d", 'A' + i, i);
            }
            buffer_printf(&expected, ">%c;", 'A' + answer);
        }
        AUTO(PairReader) *reader = open_file("a.jsonl", file.items, (PairFormat){0});
        AUTO_FREE char *actual = read_all(reader);
        if (is_settled)
            assert_string_equal(actual, expected.items);
        else
            assert_true(starts_with(actual, "[[a.jsonl, line 1: the file does not show how \"answer\" names"));
    }
}

static void columns_have_numbers(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"a.tsv", "good day\tguten Tag\nthanks\tdanke\n", "good day>guten Tag;thanks>danke;", COLUMNS("1", "2")},
        {"a.tsv", "dog\tHund\n", "Hund>dog;", COLUMNS("2", "1")},
        {"a.tsv", "1\tfine film\n0\tbad film\n", "fine film>1;bad film>0;", COLUMNS("2", "1")},
        {"a.tsv", "why\tquestion\ngo\torder\nhow\tquestion\n", "why>question;go>order;how>question;",
         COLUMNS("1", "2")},
        {"a.txt", "so, so glad;joy\nsad;grief\nhm;doubt\n", "so, so glad>joy;sad>grief;hm>doubt;", COLUMNS("1", "2")},
        {"a.csv", "3,6\n2,4\n", "3>6;2>4;", COLUMNS("1", "2")},
        {"a.csv", "a,a,b\nc,d,e\n", "a+a>b;c+d>e;", {.source.template = "{1}+{2}", .target.column = "3"}},
        {"a.csv", "My data\n\nreview,mood\nfine,good\nreview,mood\n", "fine>good;", COLUMNS("1", "2")},
        {"a.csv", "en,de\ndog,Hund\n", "dog>Hund;", COLUMNS("1", "2")},
        {"a.csv", "film,stars\nUp,5\n", "Up>5;", COLUMNS("1", "2")},
        {"a.csv", "x,y\na,b\n", "a>b;", COLUMNS("x", "2")},
        {"a.csv", "2,1\na,b\n", "b>a;", COLUMNS("1", "2")},
        {"a.jsonl", "{`x`: `a`, `y`: `b`}\n{`y`: `d`, `z`: 1, `x`: `c`}", "a>b;c>d;", COLUMNS("1", "2")},
    };
    check_cases(cases, COUNT_OF(cases), true);
}

static void refusals_give_advice_that_loses_nothing(void **state)
{
    (void)state;
    static const Case cases[] = {
        {"a.tsv", "good day\tguten Tag\nthanks\tdanke\n",
         .expected = "as in data.source_column=1 data.target_column=2]]"},
        {"a.tsv", "spam\tYou have won a prize!\nham\tHi\n", .expected = "data.source_column=2 data.target_column=1]]"},
        {"a.tsv", "a b\tc d\te\nf\tg\th\n",
         .expected = "(1 is \"a b\", 2 is \"c d\", 3 is \"e\"): give data.target_column=N"},
        {"a.tsv", "Hi.\tSalut tout le monde.\nGo.\tVa !\n", .expected = "data.source_column=1 data.target_column=2]]"},
        {"a.txt", "one\ntwo\n", .expected = "the data has only one column, so it has no targets"},
        {"label=a/a.csv", "text,id\na,1\n", .expected = "a partition folder such as label=a is not read as a column"},
        {"a.json", "{`train`: [{`text`: `a`}], `test`: [{`text`: `b`}]}", .expected = "the whole file is one row"},
        {"a.csv", "Which is it?,x,y,B\nAnd now?,u,v,A\n",
         .expected = "data.template={1} A. {2} B. {3} data.target_column=4"},
        {"a.tsv", "a b\tc\nd\te\n", "[[a.tsv, line 1: there is no column \"3\"", COLUMNS("1", "3")},
        {"a.csv", "id,prompt,topic,input,output\nx,p,t,,o\n",
         .expected = "as in data.template=prompt: {prompt} topic: {topic} input: {input}]]"},
        {"a.csv", "instruction,source,output\nTranslate,dog,Hund\n",
         .expected = "data.template=instruction: {instruction} source: {source}]]"},
        {"a.csv", "instruction,text,output\nName,Name is Bo,Al\n", .expected = "{instruction} text: {text}]]"},
        {"a.csv", "question,options,answer\nq,a) x b) y,a\n", .expected = "{question} options: {options}]]"},
        {"a.jsonl", "{`question`: `q`, `table`: [[1]], `answer`: `a`}", .expected = "table: {table.*}]]"},
        {"a.csv", "instruction,output,response\ni,o,r\n", .expected = "holds the target"},
        {"a.jsonl", "{`translation`: {`de`: `a`, `en`: `b`}}",
         .expected = "data.source_column=translation.de data.target_column=translation.en"},
        {"a.jsonl", "{`a`: [{`role`: `user`, `content`: `a`}], `b`: [{`role`: `user`, `content`: `b`}]}",
         .expected = "data.target_column names those]]"},
        {"a.csv", "question,A,B,answer\nq,x,y,1\n",
         .expected = "give data.target_template={answer:A|B|C|D|E} if it is counted from 0, or "
                     "data.target_template={answer:|A|B|C|D|E} if it is counted from 1]]"},

        /* These lose one pair. */
        {"a.csv", "question,A,B,answer\nq,x,y,2\nq,x,y,0\nq,x,y,0\n",
         .expected = "[a.csv, line 2: the answer \"2\" is none of the 2 choices, which other rows count from 0];q"},
        {"a.jsonl", "{`question`: `q`, `choices`: [`x`], `answer`: `A`}\n{`question`: `q`, `answer`: `A`}",
         .expected = ";[a.jsonl, line 2: the answer \"A\" is none of the 0 choices"},
        {"a.jsonl", "{`input`: `a`, `output`: `b`}\n{`input`: `a`, `context`: `c`, `output`: `b`}",
         .expected = "a>b;[a.jsonl, line 2: it is not clear"},
        {"a.json", "[{`context`: `c`, `qas`: [{`question`: `q`, `answer`: `a`}, {`question`: ` `, `answer`: `a`}]}]",
         .expected = ";[a.json, line 1, question 2: the example has no source: \"question\" is empty];"},
        {"a.txt", "__label__a one\ntwo\n", .expected = "one>a;[a.txt, line 2: the example has no target"},
    };
    check_cases(cases, COUNT_OF(cases), false);
}

static void a_guess_must_suit_the_values(void **state)
{
    (void)state;
#define ARTICLE "An article that goes on for a good deal longer than the name of any newspaper does"
    static const struct {
        const char *header, *row, *expected; /* a # stands for a letter that differs from row to row */
    } cases[] = {
        {"source,title,label", "Reuters,Title #,x", "not see \"title\"; say which is the source"},
        {"source,body,label", "Paper #," ARTICLE ",x", "not see \"body\"; say which is the source"},
        {"text,target,stance", "Tweet #,Atheism,AGAINST", "not see \"stance\"; say which is the target"},
        {"text,summary,headline", "Text #,none,Title #", "say which is the target"},
        {"text,target,lang", "Tweet #,neg,en", "Tweet a>neg;"},
        {"text,label,notes", "Tweet #,neg," ARTICLE, "Tweet a>neg;"},
        {"id,source,target", "row #,a,b", "a>b;"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FREE Buffer file = {0};
        buffer_printf(&file, "%s\n", cases[i].header);
        for (const char *letter = "abcdefghijklmnopqrstuvwxyz"; *letter; letter++) {
            for (const char *c = cases[i].row; *c; c++)
                buffer_append(&file, *c == '#' ? letter : c, 1);
            buffer_append(&file, "\n", 1);
        }
        check_cases(&(Case){"a.csv", file.items, .expected = cases[i].expected}, 1, false);
    }
}

static void the_reader_says_what_it_chose(void **state)
{
    (void)state;
    AUTO(PairReader) *dolly =
        open_file("a.csv", ",instruction,context,response,category\n0,i,c,r,x\n", (PairFormat){0});
    assert_string_equal(pair_reader_layout(dolly), "Alpaca");
    assert_int_equal(pair_reader_unused_columns(dolly)->count, 1);
    assert_string_equal(pair_reader_unused_columns(dolly)->items[0], "category");
    assert_null(pair_reader_note(dolly));

    AUTO(PairReader) *named = open_file("b.jsonl", "{`T`: {`a`: `x`}, `b`: `y`}", (PairFormat)COLUMNS("t.a", "2"));
    assert_null(pair_reader_layout(named));
    assert_int_equal(pair_reader_unused_columns(named)->count, 0);

    AUTO(PairReader) *numbered = open_file("c.csv", "x,y\na,b\n", (PairFormat)COLUMNS("1", "2"));
    assert_string_equal(pair_reader_note(numbered), "line 1 is read as a pair, not as a header");

    AUTO(PairReader) *listed = open_file("d.jsonl", "{`input`: `a`, `output`: [`x`, `y`]}", (PairFormat){0});
    assert_contains(pair_reader_note(listed), "several right answers");
    assert_contains(pair_reader_note(listed), "data.target_template={output.*}");

    Error err;
    RecordOptions parallel = {.target_path = scratch_text("a.tgt", "danke\n")};
    AUTO(PairReader) *lines =
        pair_reader_open(scratch_text("a.src", "thanks\n"), &parallel, &(PairFormat)PROMPTED, &err);
    AUTO_FREE char *pairs = read_all(lines);
    assert_string_equal(pairs, "thanks\n>danke;");
    assert_string_equal(pair_reader_layout(lines), "parallel files");
}

static void slices_give_the_pairs_of_the_whole(void **state)
{
    (void)state;
    static const char *const files[] = {
        "{`instruction`: `i`, `output`: `o`}\n{`instruction`: `j`, `input`: `n`, `output`: `p`}\n"
        "{`instruction`: `k`, `output`: `q`}\n",
        "{`question`: `q`, `options`: [`x`, `y`], `answer`: 2}\n{`question`: `r`, `options`: [`x`, `y`], `answer`: "
        "1}\n",
        NESTED_SQUAD "\n" NESTED_SQUAD "\n"};
    for (size_t f = 0; f < COUNT_OF(files); f++) {
        AUTO(PairReader) *whole = open_file("a.jsonl", files[f], (PairFormat){0});
        AUTO_FREE char *expected = read_all(whole);
        for (size_t cut = 0; cut < strlen(files[f]); cut += 7) {
            AUTO(PairReader) *head = open_file("a.jsonl", files[f], (PairFormat){0});
            AUTO(PairReader) *tail = open_file("a.jsonl", files[f], (PairFormat){0});
            Error err;
            records_stop_at(pair_reader_records(head), cut);
            assert_ok(records_skip_to(pair_reader_records(tail), cut, &err), err);
            AUTO_FREE char *before = read_all(head), *after = read_all(tail);
            AUTO_FREE char *actual = string_format("%s%s", before, after);
            assert_string_equal(actual, expected);
        }
    }
}

static void pairs_are_told_from_text(void **state)
{
    (void)state;
    static const struct {
        const char *name, *contents;
        bool pairs;
    } cases[] = {
        {"a.csv", "source,target\na,b\n", true},
        {"a.csv", "instruction,input,output,text\na,b,c,a b c\n", true},
        {"a.csv", "prompt,input,output\na,b,c\n", true},
        {"a.tsv", "good day\tguten Tag\nthanks\tdanke\n", true},
        {"a.txt", "__label__a one\n", true},
        {"a.json", NESTED_SQUAD, true},
        {"a.jsonl", "{`messages`: [{`role`: `user`, `content`: `a`}]}", true},
        {"a.jsonl", "{`input_ids`: [1]}", true},
        {"a.csv", "text,label\na,b\n", false},
        {"a.csv", "id,body\n1,b\n", false},
        {"a.jsonl", "{`text`: `a`, `source`: `web`, `data`: [1]}", false},
        {"a.txt", "one\ntwo\n", false},
        {"a.txt", "", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (file_holds_pairs(write_file(cases[i].name, cases[i].contents), &(RecordOptions){0}) != cases[i].pairs)
            test_abandon("misjudged: %s", cases[i].contents);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_layouts_make_pairs),
        cmocka_unit_test(multiple_choice_has_letters),
        cmocka_unit_test(an_index_is_never_misread),
        cmocka_unit_test(columns_have_numbers),
        cmocka_unit_test(refusals_give_advice_that_loses_nothing),
        cmocka_unit_test(a_guess_must_suit_the_values),
        cmocka_unit_test(the_reader_says_what_it_chose),
        cmocka_unit_test(slices_give_the_pairs_of_the_whole),
        cmocka_unit_test(pairs_are_told_from_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
