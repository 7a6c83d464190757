/* What the command cannot show of tokenizers: corpus mode, sentinels, decoding and training's edges. Ids are compared
 * with SentencePiece's and transformers' in tests/python/test_tokenizers.py. */
#include "support/test.h"

#include "base/files.h"
#include "base/random.h"
#include "base/words.h"
#include "tokenizer/models/model.h"
#include "tokenizer/resize.h"
#include "tokenizer/spec.h"
#include "tokenizer/trainers/trainer.h"

static const char *const syllables[] = {"ka", "to", "mi", "ra", "sun", "el", "ש", "לום",
                                        "中", "文", "é",  "7",  ",",   "<",  ">"};

static char *random_text(Random *random, int words)
{
    Buffer text = {0};
    for (int word = 0; word < words; word++) {
        buffer_printf(&text, "%s", word ? " " : "");
        for (uint64_t i = 1 + random_below(random, 3); i > 0; i--)
            buffer_printf(&text, "%s", syllables[random_below(random, COUNT_OF(syllables))]);
    }
    return text.items;
}

static Strings random_documents(void)
{
    Random random = {.key = 1};
    Strings documents = {0};
    for (int i = 0; i < 40; i++)
        ARRAY_PUSH(&documents, random_text(&random, 20));
    return documents;
}

static Tokenizer *built(TokenizerSpec *spec)
{
    Error err;
    Tokenizer *tokenizer = tokenizer_build(spec, &err);
    assert_ok(tokenizer, err);
    return tokenizer;
}

static Tokenizer *unigram(void)
{
    Error err;
    AUTO_STRINGS documents = random_documents();
    Tokenizer *tokenizer = tokenizer_train(&documents, 80, 100, true, &err);
    assert_ok(tokenizer, err);
    return tokenizer;
}

static Tokenizer *loaded(const char *path)
{
    Error err;
    Tokenizer *tokenizer = tokenizer_load(path, &err);
    assert_ok(tokenizer, err);
    return tokenizer;
}

static Tokenizer *byt5(void)
{
    return loaded(scratch_text("byt5/tokenizer_config.json", "{\"tokenizer_class\": \"ByT5Tokenizer\"}"));
}

/* In CodeT5's layout: 260 and 261 are merged, and the sentinels are 263 and 262. */
static Tokenizer *codet5_with_merges(const char *merges, Error *err)
{
    AUTO(Json) *vocabulary = json_new_object();
    static const char *const before[] = {"<pad>", "<s>", "</s>", "<unk>"};
    static const char *const after[] = {"ka", "kato", "<extra_id_1>", "<extra_id_0>", "to", "<mask>"};
    for (int id = 0; id < 266; id++) {
        AUTO_FREE Buffer byte = {0};
        character_append(&byte, bpe_character((uint8_t)(id - 4)));
        json_set(vocabulary, id < 4 ? before[id] : id < 260 ? byte.items : after[id - 260], json_new_integer(id));
    }
    AUTO_FREE char *text = json_line(vocabulary);
    scratch_text("codet5/vocab.json", text);
    scratch_text("codet5/merges.txt", merges);
    scratch_text("codet5/tokenizer_config.json", "{\"tokenizer_class\": \"RobertaTokenizer\"}");
    return tokenizer_load(scratch_path("codet5"), err);
}

static Tokenizer *codet5(void)
{
    Error err;
    Tokenizer *tokenizer = codet5_with_merges("#version: 0.2\nk a\nt o\nka to\n", &err);
    assert_ok(tokenizer, err);
    return tokenizer;
}

/* Its sentinels are ordinary pieces with the best score there is. */
static Tokenizer *mt5(void)
{
    static const char *const pieces[] = {"<pad>", "</s>", "<unk>", "▁", "a", ".", "▁<extra_id_1>", "▁<extra_id_0>"};
    TokenizerSpec *spec = spec_new();
    Error err;
    for (int id = 0; id < (int)COUNT_OF(pieces); id++)
        assert_ok(
            spec_add_piece(spec, view_of(pieces[id]), id < 3 ? SPECIAL_TOKEN : (Token){.score = id < 6 ? -3 : 0}, &err),
            err);
    spec->unigram.split_at_spaces = true;
    spec->roles[ROLE_PAD] = 0;
    spec->roles[ROLE_END] = spec->last = 1;
    spec->roles[ROLE_UNKNOWN] = 2;
    return built(spec);
}

static Ids encoded(const Tokenizer *tokenizer, const char *text, EncodeMode mode)
{
    Ids ids = {0};
    Error err;
    assert_ok(tokenizer_encode(tokenizer, text, (int64_t)strlen(text), mode, &ids, &err), err);
    return ids;
}

static void assert_ids(Ids ids, const int32_t *expected, size_t size)
{
    assert_int_equal(ids.count * sizeof *expected, size);
    assert_memory_equal(ids.items, expected, size);
    free(ids.items);
}
#define ASSERT_IDS(ids, ...) assert_ids(ids, (int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}))

static void assert_decodes(const Tokenizer *tokenizer, const Ids *ids, DecodeMode mode, const char *expected)
{
    AUTO_FREE char *text = tokenizer_decode(tokenizer, ids->items, ids->count, mode);
    assert_string_equal(text, expected);
}

static int64_t occurrences(const Ids *ids, int32_t id)
{
    int64_t count = 0;
    for (int64_t i = 0; i < ids->count; i++)
        count += ids->items[i] == id;
    return count;
}

static void assert_same_files(const Tokenizer *a, const Tokenizer *b)
{
    int count, other_count;
    const TokenizerFile *files = tokenizer_files(a, &count), *others = tokenizer_files(b, &other_count);
    assert_int_equal(count, other_count);
    for (int i = 0; i < count; i++) {
        assert_int_equal(files[i].contents.count, others[i].contents.count);
        assert_memory_equal(files[i].contents.items, others[i].contents.items, files[i].contents.count);
    }
}

/* Writes the files, or the one named `only`, and returns the folder. */
static const char *saved(const Tokenizer *tokenizer, const char *only)
{
    int count;
    const TokenizerFile *files = tokenizer_files(tokenizer, &count);
    remove_tree(scratch_path("saved"));
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *name = path_join("saved", files[i].name);
        if (!only || equal(only, files[i].name))
            scratch_file(name, files[i].contents.items, files[i].contents.count);
    }
    return scratch_path("saved");
}

static void each_family_has_its_special_ids_and_sentinels_even_after_growing(void **state)
{
    (void)state;
    static const struct {
        Tokenizer *(*make)(void);
        int32_t size, end, begin, unknown, first_sentinel, sentinels;
    } families[] = {{unigram, 180, 1, -1, 2, 179, 100},
                    {mt5, 8, 1, -1, 2, 7, 2},
                    {byt5, 384, 1, -1, 2, 258, 100},
                    {codet5, 266, 2, 1, 3, 263, 2}};
    for (size_t f = 0; f < COUNT_OF(families); f++) {
        Error err;
        AUTO(Tokenizer) *original = families[f].make();
        AUTO_ANCESTRY ancestry = {0};
        AUTO(Tokenizer) *grown = tokenizer_grow(original, &(Strings){(char *[]){"<new>"}, 1, 1}, &ancestry, &err);
        assert_ok(grown, err);
        AUTO(Tokenizer) *again = loaded(saved(grown, NULL));
        assert_same_files(grown, again);
        for (int added = 0; added < 2; added++) {
            const Vocabulary *vocabulary = tokenizer_vocabulary(added ? again : original);
            assert_int_equal(vocabulary->size, families[f].size + added);
            assert_int_equal(vocabulary->pad, 0);
            assert_int_equal(vocabulary->end, families[f].end);
            assert_int_equal(vocabulary->begin, families[f].begin);
            assert_int_equal(vocabulary->unknown, families[f].unknown);
            assert_int_equal(vocabulary->sentinel_count, families[f].sentinels);
            for (int i = 0; i < vocabulary->sentinel_count; i++)
                assert_int_equal(vocabulary->sentinels[i], families[f].first_sentinel - i);
        }
        AUTO_FREE Ids ids = encoded(again, "a<new>", ENCODE_CORPUS);
        assert_int_equal(occurrences(&ids, families[f].size), 1);
    }
}

static void special_tokens_are_text_in_a_corpus_and_special_in_a_prompt(void **state)
{
    (void)state;
    Tokenizer *(*const makers[])(void) = {unigram, mt5, codet5, byt5};
    const char *text = "a <extra_id_0> <mask_0></s>a<pad>a";
    for (size_t i = 0; i < COUNT_OF(makers); i++) {
        AUTO(Tokenizer) *tokenizer = makers[i]();
        const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
        for (EncodeMode mode = ENCODE_CORPUS; mode <= ENCODE_PROMPT; mode++) {
            AUTO_FREE Ids ids = encoded(tokenizer, text, mode);
            assert_int_equal(occurrences(&ids, vocabulary->sentinels[0]), mode == ENCODE_PROMPT);
            assert_int_equal(occurrences(&ids, vocabulary->pad), mode == ENCODE_PROMPT);
            assert_int_equal(occurrences(&ids, vocabulary->end), 1 + (mode != ENCODE_CORPUS));
        }
    }
    AUTO(Tokenizer) *marked = mt5();
    ASSERT_IDS(encoded(marked, "a <extra_id_0>. a", ENCODE_PROMPT), 3, 4, 7, 5, 3, 4, 1);
}

static void a_closing_end_marker_is_the_only_end_token(void **state)
{
    (void)state;
    Tokenizer *(*const makers[])(void) = {unigram, codet5, byt5};
    const char *const closed[] = {"a</s>", "a</s>\n", "a</s>\r\n", "a</s>\n\n"};
    for (size_t i = 0; i < COUNT_OF(makers); i++) {
        AUTO(Tokenizer) *tokenizer = makers[i]();
        AUTO_FREE Ids plain = encoded(tokenizer, "a", ENCODE_CORPUS);
        for (size_t c = 0; c < COUNT_OF(closed); c++) {
            AUTO_FREE Ids ids = encoded(tokenizer, closed[c], ENCODE_LM_CORPUS);
            assert_int_equal(ids.count, plain.count);
            assert_memory_equal(ids.items, plain.items, plain.count * sizeof *plain.items);
        }
        AUTO_FREE Ids whole = encoded(tokenizer, "a</s>a a", ENCODE_LM_CORPUS), parts = {0};
        Error err;
        assert_true(tokenizer_encode_part(tokenizer, "a</s>a", 6, ENCODE_LM_CORPUS, true, false, &parts, &err));
        assert_true(tokenizer_encode_part(tokenizer, " a", 2, ENCODE_LM_CORPUS, false, true, &parts, &err));
        assert_int_equal(occurrences(&parts, tokenizer_vocabulary(tokenizer)->end), 2);
        assert_int_equal(parts.count, whole.count);
        assert_memory_equal(parts.items, whole.items, whole.count * sizeof *whole.items);
    }
}

static void decoding_undoes_encoding(void **state)
{
    (void)state;
    Tokenizer *(*const makers[])(void) = {unigram, codet5, byt5};
    for (size_t i = 0; i < COUNT_OF(makers); i++) {
        AUTO(Tokenizer) *tokenizer = makers[i]();
        Random random = {.key = i};
        for (int trial = 0; trial < 100; trial++) {
            AUTO_FREE char *text = random_text(&random, trial ? 8 : 8000); /* the long one is split in parts */
            AUTO_FREE Ids ids = encoded(tokenizer, text, ENCODE_CORPUS);
            assert_decodes(tokenizer, &ids, DECODE_PLAIN, text);
        }
    }
}

static void any_ids_decode_to_text(void **state)
{
    (void)state;
    Tokenizer *(*const makers[])(void) = {mt5, codet5, byt5};
    for (size_t i = 0; i < COUNT_OF(makers); i++) {
        AUTO(Tokenizer) *tokenizer = makers[i]();
        Random random = {.key = i};
        for (int trial = 0; trial < 300; trial++) {
            int32_t ids[12];
            for (size_t k = 0; k < COUNT_OF(ids); k++)
                ids[k] = (int32_t)random_below(&random, tokenizer_vocabulary(tokenizer)->size + 20) - 10;
            AUTO_FREE char *text = tokenizer_decode(tokenizer, ids, COUNT_OF(ids), trial % 3);
            assert_true(characters_valid(view_of(text)));
        }
    }
}

static void the_modes_of_decoding_show_what_they_say(void **state)
{
    (void)state;
    AUTO(Tokenizer) *words = codet5();
    AUTO_FREE Ids ids = encoded(words, "ka<extra_id_1> to", ENCODE_PROMPT);
    ARRAY_PUSH(&ids, 300);
    assert_decodes(words, &ids, DECODE_PLAIN, "ka to");
    assert_decodes(words, &ids, DECODE_SENTINELS, "ka<extra_id_1> to");
    assert_decodes(words, &ids, DECODE_ALL, "<s>ka<extra_id_1> to</s>");
    assert_decodes(words, &(Ids){(int32_t[]){4 + 0xe4, 4 + 0xb8, 260}, 3, 3}, DECODE_PLAIN, "\uFFFDka");

    AUTO(Tokenizer) *bytes = byt5();
    AUTO_FREE Ids masked = encoded(bytes, "é<mask_0>b<mask_20>", ENCODE_PROMPT);
    assert_decodes(bytes, &masked, DECODE_PLAIN, "éb");
    assert_decodes(bytes, &masked, DECODE_SENTINELS, "é<mask_0>b<mask_20>");
}

static void training_depends_on_the_documents_alone_and_either_file_gives_the_rest(void **state)
{
    (void)state;
    AUTO(Tokenizer) *first = unigram();
    AUTO(Tokenizer) *second = unigram();
    assert_same_files(first, second);
    AUTO(Tokenizer) *from_spiece = loaded(saved(first, "spiece.model"));
    assert_same_files(first, from_spiece);
    AUTO(Tokenizer) *from_json = loaded(saved(first, "tokenizer.json"));
    assert_same_files(first, from_json);
}

static Tokenizer *trained_on(const char *text, int pieces, Error *err)
{
    return tokenizer_train(&(Strings){(char *[]){(char *)text}, 1, 1}, pieces, 0, true, err);
}

static void a_refused_size_is_answered_with_one_that_works(void **state)
{
    (void)state;
    Random random = {.key = 5};
    AUTO_FREE char *text = random_text(&random, 150);
    for (int asked = 4; asked <= 4000; asked *= 1000) {
        Error err;
        assert_refused(trained_on(text, asked, &err), err, asked == 4 ? "or more" : "yields at most");
        int offered = (int)strtol(strstr(err.message, "vocab.size=") + strlen("vocab.size="), NULL, 10);
        for (int step = 0; step < 12; step += 4) {
            int size = asked == 4 ? offered : offered - step * offered / 40;
            AUTO(Tokenizer) *tokenizer = trained_on(text, size, &err);
            assert_ok(tokenizer, err);
            assert_int_equal(tokenizer_vocabulary(tokenizer)->size, size);
        }
    }
}

/* What a vocabulary that normalises, or has no piece for a character, would change. */
static char *awkward_text(Random *random, int parts)
{
    static const char *const awkward[] = {"\n", "\r\n",    "\t", " ", "  ",   "    ",  "ka",     "to",
                                          "'s", "42",      "▁",  "Ġ", "\x01", "\x7f",  "\u00a0", "　",
                                          "ﬁ",  "e\u0301", "😀",  "ༀ", "</s>", "<unk>", "\ufeff"};
    Buffer text = {0};
    buffer_append(&text, "", 0);
    while (parts-- > 0)
        buffer_printf(&text, "%s", awkward[random_below(random, COUNT_OF(awkward))]);
    return text.items;
}

static Tokenizer *for_language_model(void)
{
    Random random = {.key = 3};
    AUTO_STRINGS documents = random_documents();
    ARRAY_PUSH(&documents, string_copy("if ka:\n    to\n\n\nif to:\r\n        ka \n<|endoftext|>"));
    ARRAY_PUSH(&documents, awkward_text(&random, 12));
    Error err;
    Tokenizer *tokenizer = tokenizer_train_up_to(&documents, 5000, 0, false, &err);
    assert_ok(tokenizer, err);
    return tokenizer;
}

static void a_language_models_vocabulary_loses_nothing_whole_or_in_parts(void **state)
{
    (void)state;
    AUTO(Tokenizer) *trained = for_language_model();
    AUTO(Tokenizer) *tokenizer = loaded(saved(trained, NULL));
    assert_same_files(trained, tokenizer);
    assert_int_equal(tokenizer_id(tokenizer, "endoftext"), -1);
    Random random = {.key = 4};
    for (int trial = 0; trial < 500; trial++) {
        AUTO_FREE char *text = awkward_text(&random, trial % 30);
        AUTO_FREE Ids whole = encoded(tokenizer, text, ENCODE_LM_CORPUS), parts = {0};
        assert_decodes(tokenizer, &whole, DECODE_PLAIN, text);

        StringView all = view_of(text);
        Error err;
        for (int64_t start = 0, at = 0; at <= all.length; at++) {
            bool last = at == all.length;
            if (!last && !(at > 0 && strchr(" \r\n", text[at]) && spaces_before(all, at) == at))
                continue;
            assert_true(tokenizer_encode_part(tokenizer, text + start, at - start, ENCODE_LM_CORPUS, !start, last,
                                              &parts, &err));
            start = at;
        }
        assert_int_equal(parts.count, whole.count);
        assert_memory_equal(parts.items, whole.items, whole.count * sizeof *whole.items);
    }
}

static void a_language_models_vocabulary_takes_any_size_that_a_refusal_offers(void **state)
{
    (void)state;
    AUTO_FREE char *run = memset(NEW_ARRAY(char, 20 * KIB + 1), '=', 20 * KIB); /* one word, longer than any token */
    Strings documents = {(char *[]){run, "ka to"}, 2, 2};
    Error err;
    for (int asked = 256; asked <= 2560; asked *= 10) {
        assert_refused(tokenizer_train(&documents, asked, 0, false, &err), err, asked == 256 ? "or more" : "or less");
        int offered = (int)strtol(strstr(err.message, "vocab.size=") + strlen("vocab.size="), NULL, 10);
        AUTO(Tokenizer) *tokenizer = tokenizer_train(&documents, offered, 0, false, &err);
        assert_ok(tokenizer, err);
        assert_int_equal(tokenizer_vocabulary(tokenizer)->size, offered);
    }
    assert_refused(tokenizer_train(&(Strings){(char *[]){"<|endoftext|>"}, 1, 1}, 300, 0, false, &err), err, "no text");
}

static void line_breaks_part_words_as_spaces_do_when_unigram_trains(void **state)
{
    (void)state;
    AUTO_STRINGS documents = random_documents();
    AUTO_FREE Buffer joined = {0}; /* longer than any line that SentencePiece would read */
    for (int64_t i = 0; i < documents.count; i++)
        buffer_printf(&joined, i % 2 ? "%s\n" : "%s\r\n\n", documents.items[i]);
    assert_true(joined.count > 4192);
    Error err;
    AUTO(Tokenizer) *from_lines = unigram();
    AUTO(Tokenizer) *from_whole = tokenizer_train(&(Strings){&joined.items, 1, 1}, 80, 100, true, &err);
    assert_ok(from_whole, err);
    assert_same_files(from_lines, from_whole);
}

static void text_that_would_stop_the_trainer_is_trained_on_or_refused(void **state)
{
    (void)state;
    Error err;
    assert_refused(trained_on("", 10, &err), err, "no text");
    assert_refused(trained_on(" \x01\t", 10, &err), err, "no text");
    assert_refused(trained_on("\xff", 10, &err), err, "not UTF-8");
    static const char *const odd[] = {
        "a", "</s> <pad> <unk>", "▅", "a▅b ▅▅", "<", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"};
    for (size_t i = 0; i < COUNT_OF(odd); i++) {
        for (int pieces = 4; pieces < 20; pieces += 5) {
            AUTO(Tokenizer) *tokenizer = trained_on(odd[i], pieces, &err);
            assert_true(tokenizer ? tokenizer_vocabulary(tokenizer)->size == pieces : err.kind == ERROR_INPUT);
        }
    }
}

static void one_long_line_without_spaces_trains_and_encodes(void **state)
{
    (void)state;
    Random random = {.key = 9};
    AUTO_FREE Buffer line = {0};
    while (line.count < 20 * KIB)
        buffer_printf(&line, "%s", syllables[random_below(&random, 6)]);
    Error err;
    AUTO(Tokenizer) *tokenizer = trained_on(line.items, 40, &err);
    assert_ok(tokenizer, err);
    AUTO_FREE Ids ids = encoded(tokenizer, line.items, ENCODE_CORPUS);
    assert_decodes(tokenizer, &ids, DECODE_PLAIN, line.items);
    assert_true(ids.count < line.count / 2);

    line.count = 0;
    while (line.count < 200 * KIB)
        character_append(&line, 0x2603);
    AUTO(Tokenizer) *small = mt5();
    ASSERT_IDS(encoded(small, line.items, ENCODE_CORPUS), 3, 2, 1);
}

static void words_that_do_not_recur_are_thinned_evenly(void **state)
{
    (void)state;
    enum { PHRASES = 20000, PHRASE_BYTES = 10, BOUND = PHRASES * PHRASE_BYTES / 4 };
    AUTO_WORD_COUNTS words = {0};
    for (int i = 0; i < PHRASES; i++) {
        AUTO_FREE char *phrase = string_format("%0*d", PHRASE_BYTES, i);
        word_counts_add(&words, view_of("the"));
        word_counts_add(&words, view_of(phrase));
    }
    assert_false(word_counts_subsample(&words, PHRASES * PHRASE_BYTES + 3));
    assert_int_equal(words.counts.items[0], PHRASES);

    assert_true(word_counts_subsample(&words, BOUND));
    int64_t halves[2] = {0};
    for (int i = 0; i < PHRASES; i++)
        halves[i >= PHRASES / 2] += words.counts.items[1 + i];
    int64_t kept = halves[0] + halves[1];
    assert_in_range(kept * PHRASE_BYTES, BOUND * 9 / 10, BOUND);
    assert_in_range(halves[0], kept * 45 / 100, kept * 55 / 100);
    assert_in_range(words.counts.items[0], kept * 95 / 100, kept * 105 / 100);
}

static void a_trimmed_vocabulary_splits_its_text_as_before(void **state)
{
    (void)state;
    Tokenizer *(*const makers[])(void) = {unigram, codet5};
    for (size_t i = 0; i < COUNT_OF(makers); i++) {
        AUTO(Tokenizer) *whole = makers[i]();
        Random random = {.key = i};
        for (int trial = 0; trial < 20; trial++) {
            AUTO_FREE char *text = random_text(&random, 1 + 3 * trial);
            AUTO_FREE Ids before = encoded(whole, text, ENCODE_CORPUS);
            int64_t uses[300] = {0}, lost;
            for (int64_t k = 0; k < before.count; k++)
                uses[before.items[k]]++;
            Error err;
            AUTO_ANCESTRY ancestry = {0};
            AUTO(Tokenizer) *trimmed = tokenizer_trim(whole, uses, 0, &ancestry, &lost, &err);
            assert_ok(trimmed, err);
            Ids after = encoded(trimmed, text, ENCODE_CORPUS);
            for (int64_t k = 0; k < after.count; k++)
                after.items[k] = ancestry.sources.items[after.items[k]];
            assert_ids(after, before.items, before.count * sizeof(int32_t));
            assert_int_equal(lost, 0);
        }
    }
}

static void merges_are_read_as_editors_save_them(void **state)
{
    (void)state;
    Error err;
    AUTO(Tokenizer) *tokenizer = codet5_with_merges("\xef\xbb\xbf#version: 0.2\r\nk a \r\n\r\nt o\r\nka to", &err);
    assert_ok(tokenizer, err);
    ASSERT_IDS(encoded(tokenizer, "katoka", ENCODE_CORPUS), 1, 261, 260, 2);
    assert_refused(codet5_with_merges("k a\nk o\n", &err), err, "merges.txt: line 2: a merge should");
}

static void damaged_files_are_refused_by_name(void **state)
{
    (void)state;
    AUTO(Tokenizer) *tokenizer = unigram();
    AUTO_FREE char *path = path_join(saved(tokenizer, "spiece.model"), "spiece.model");
    AUTO_FREE Buffer whole = {0};
    Error err;
    assert_ok(read_file(path, GIB, &whole, &err), err);
    for (int64_t length = 0; length < whole.count; length += 1 + length / 8)
        assert_refused(tokenizer_load(scratch_file("cut.model", whole.items, length), &err), err,
                       "cut.model: it is cut");
    assert_refused(tokenizer_load(scratch_text("tokenizer.json", "{\n\"model\": "), &err), err, "line 2");
    assert_refused(tokenizer_load(scratch_text("tokenizer.json", "{}"), &err), err, "not a tokenizer");
    assert_refused(tokenizer_load(scratch_path("absent"), &err), err, "absent");

    scratch_text("saved/added_tokens.json", "{\"<far>\": 500}");
    assert_refused(tokenizer_load(scratch_path("saved"), &err), err, "\"<far>\" has the id 500");
    scratch_text("bare/config.json", "{\"model_type\": \"t5\"}");
    assert_false(tokenizer_in_folder(scratch_path("bare")));
    scratch_text("bare/vocab.txt", "[PAD]\n");
    assert_true(tokenizer_in_folder(scratch_path("bare")));
    assert_refused(tokenizer_load(scratch_path("bare"), &err), err, "WordPiece");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_has_its_special_ids_and_sentinels_even_after_growing),
        cmocka_unit_test(special_tokens_are_text_in_a_corpus_and_special_in_a_prompt),
        cmocka_unit_test(a_closing_end_marker_is_the_only_end_token),
        cmocka_unit_test(decoding_undoes_encoding),
        cmocka_unit_test(any_ids_decode_to_text),
        cmocka_unit_test(the_modes_of_decoding_show_what_they_say),
        cmocka_unit_test(training_depends_on_the_documents_alone_and_either_file_gives_the_rest),
        cmocka_unit_test(a_refused_size_is_answered_with_one_that_works),
        cmocka_unit_test(a_language_models_vocabulary_loses_nothing_whole_or_in_parts),
        cmocka_unit_test(a_language_models_vocabulary_takes_any_size_that_a_refusal_offers),
        cmocka_unit_test(line_breaks_part_words_as_spaces_do_when_unigram_trains),
        cmocka_unit_test(text_that_would_stop_the_trainer_is_trained_on_or_refused),
        cmocka_unit_test(one_long_line_without_spaces_trains_and_encodes),
        cmocka_unit_test(words_that_do_not_recur_are_thinned_evenly),
        cmocka_unit_test(a_trimmed_vocabulary_splits_its_text_as_before),
        cmocka_unit_test(merges_are_read_as_editors_save_them),
        cmocka_unit_test(damaged_files_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
