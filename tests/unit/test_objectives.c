/* The objectives and their mixtures, on made-up text under a Unigram vocabulary and under bytes. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "base/words.h"
#include "data/objective.h"
#include "support/test.h"

enum { DOCUMENTS = 300, ROWS = 300 };

typedef struct {
    Tokenizer *tokenizer;
    Ids text;
} Language;

static Language languages[2];

static char *made_up_document(Random *random)
{
    static const char *const syllables[] = {"ka", "lo", "mi", "nu", "ré", "sto", "va", "ж", "pi", "du", "ef", "zy"};
    Buffer text = {0};
    for (uint64_t word = 0, words = 5 + random_below(random, 40); word < words; word++) {
        buffer_printf(&text, "%s", word ? " " : "");
        for (uint64_t left = 2 + random_below(random, 2); left > 0; left--)
            buffer_printf(&text, "%s", syllables[random_below(random, COUNT_OF(syllables))]);
    }
    return text.items;
}

static int make_languages(void **state)
{
    (void)state;
    Error err;
    Random random = {.key = 1};
    AUTO_STRINGS documents = {0};
    for (int i = 0; i < DOCUMENTS; i++)
        ARRAY_PUSH(&documents, made_up_document(&random));
    scratch_text("bytes/tokenizer_config.json", "{\"tokenizer_class\": \"ByT5Tokenizer\"}");
    assert_ok(languages[0].tokenizer = tokenizer_train(&documents, 80, 100, true, &err), err);
    assert_ok(languages[1].tokenizer = tokenizer_load(scratch_path("bytes"), &err), err);
    for (Language *language = languages; language < languages + COUNT_OF(languages); language++) {
        for (int i = 0; i < DOCUMENTS; i++) {
            const char *text = documents.items[i];
            assert_true(tokenizer_encode(language->tokenizer, text, (int64_t)strlen(text), ENCODE_CORPUS,
                                         &language->text, &err));
        }
    }
    return 0;
}

static int free_languages(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(languages); i++) {
        tokenizer_free(languages[i].tokenizer);
        free(languages[i].text.items);
    }
    return 0;
}

static Settings *settings_of(const char *line)
{
    AUTO_FREE char *copy = string_copy(line);
    const char *words[8];
    char *rest = NULL;
    int count = 0;
    for (char *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        words[count++] = word;
    Error err;
    Settings *settings = settings_parse(COMMAND_TRAIN, words, count, NULL, &err);
    assert_ok(settings, err);
    return settings;
}

static ObjectiveMix mix_of(const Settings *settings, const Language *language)
{
    Error err;
    ObjectiveMix mix;
    assert_ok(objective_mix(settings, language->tokenizer, &mix, &err), err);
    return mix;
}

static const int32_t *row_at(const Language *language, const ObjectiveMix *mix, uint64_t place)
{
    return language->text.items + random_fold(2, place) % (language->text.count - mix->row_length);
}

/* Makes `batch` the one example of a row, and checks what holds for every objective. */
static void make_example(const ObjectiveMix *mix, const int32_t *row, int64_t length, uint64_t key, Batch *batch)
{
    AUTO_BATCH again = {0};
    batch_clear(batch);
    objective_add_example(mix, row, length, key, batch);
    objective_add_example(mix, row, length, key, &again);
    assert_in_range(batch->source.count, 2, mix->limits.source);
    assert_in_range(batch->target.count, 2, mix->limits.target);
    assert_int_equal(batch->source.items[batch->source.count - 1], mix->parts->vocabulary->end);
    assert_int_equal(batch->target.items[batch->target.count - 1], mix->parts->vocabulary->end);
    assert_true(again.source.count == batch->source.count && again.target.count == batch->target.count);
    assert_memory_equal(again.source.items, batch->source.items, batch->source.count * sizeof *row);
    assert_memory_equal(again.target.items, batch->target.items, batch->target.count * sizeof *row);
}

static void every_example_keeps_within_the_limits(void **state)
{
    (void)state;
    static const char *const recipes[] = {
        "word_spans", "word_spans data.mlm_probability=0.5", "word_spans data.mean_noise_span_length=1", "prefix_lm",
        "typos",      "typos data.typo_probability=1",       "spans,word_spans,prefix_lm,typos"};
    AUTO_BATCH batch = {0};
    for (const Language *language = languages; language < languages + COUNT_OF(languages); language++) {
        for (size_t r = 0; r < COUNT_OF(recipes); r++) {
            for (int input_length = 4; input_length < 70; input_length += 5) {
                AUTO_FREE char *line =
                    string_format("data.objective=%s data.input_length=%d", recipes[r], input_length);
                AUTO(Settings) *settings = settings_of(line);
                ObjectiveMix mix = mix_of(settings, language);
                assert_in_range(mix.limits.source, 2, input_length);
                for (int64_t length = SHORTEST_ROW; length <= mix.row_length; length++)
                    make_example(&mix, row_at(language, &mix, length), length, random_fold(r, length), &batch);
            }
        }
    }
}

/* By the vocabulary's spelling, which the objectives do not look at. */
static bool lies_between_words(const Language *language, const int32_t *after)
{
    int64_t length;
    const char *piece = tokenizer_piece(language->tokenizer, *after, &length);
    int32_t end = tokenizer_vocabulary(language->tokenizer)->end;
    return starts_with(piece, "▁") || equal(piece, " ") || after[0] == end || after[-1] == end;
}

static void word_spans_split_no_word_and_mask_the_share_asked_for(void **state)
{
    (void)state;
    AUTO(Settings) *settings = settings_of("data.objective=word_spans data.input_length=400 data.mlm_probability=0.2");
    AUTO_BATCH batch = {0};
    for (const Language *language = languages; language < languages + COUNT_OF(languages); language++) {
        ObjectiveMix mix = mix_of(settings, language);
        const int32_t *sentinels = mix.parts->vocabulary->sentinels;
        double masked = 0;
        for (uint64_t place = 0; place < ROWS; place++) {
            const int32_t *row = row_at(language, &mix, place), *next = row;
            make_example(&mix, row, mix.row_length, place, &batch);
            int64_t span = 0, t = 0;
            for (int64_t s = 0; s < batch.source.count - 1; s++) {
                if (batch.source.items[s] != sentinels[span]) {
                    assert_int_equal(batch.source.items[s], *next++);
                    continue;
                }
                assert_int_equal(batch.target.items[t++], sentinels[span++]);
                assert_true(lies_between_words(language, next));
                for (; t < batch.target.count - 1 && batch.target.items[t] != sentinels[span]; masked++)
                    assert_int_equal(batch.target.items[t++], *next++);
                assert_true(next == row + mix.row_length || lies_between_words(language, next));
            }
            assert_ptr_equal(next, row + mix.row_length);
            assert_int_equal(t, batch.target.count - 1);
        }
        assert_float_equal(masked / (double)(ROWS * mix.row_length), 0.2, 0.01);
    }
}

static void a_row_that_is_one_word_is_still_masked(void **state)
{
    (void)state;
    AUTO(Settings) *settings = settings_of("data.objective=word_spans data.input_length=41");
    ObjectiveMix mix = mix_of(settings, &languages[1]);
    int32_t row[40];
    for (size_t i = 0; i < COUNT_OF(row); i++)
        row[i] = 3 + 'a';
    AUTO_BATCH batch = {0};
    make_example(&mix, row, COUNT_OF(row), 0, &batch);
    assert_int_equal(batch.target.count, 6 + 2 + 1);
}

static void a_prefix_and_its_target_are_the_row_cut_anywhere(void **state)
{
    (void)state;
    AUTO(Settings) *settings = settings_of("data.objective=prefix_lm data.input_length=9");
    ObjectiveMix mix = mix_of(settings, languages);
    AUTO_BATCH batch = {0};
    int cuts[9] = {0};
    for (uint64_t place = 0; place < 800; place++) {
        const int32_t *row = row_at(languages, &mix, place);
        make_example(&mix, row, 9, place, &batch);
        int64_t cut = batch.source.count - 1;
        assert_int_equal(batch.target.count - 1, 9 - cut);
        assert_memory_equal(batch.source.items, row, cut * sizeof *row);
        assert_memory_equal(batch.target.items, row + cut, (9 - cut) * sizeof *row);
        cuts[cut]++;
    }
    for (int cut = 1; cut < 9; cut++)
        assert_in_range(cuts[cut], 65, 135);
}

/* Words with a space between them, also across documents, and one byte for each letter. */
static char *as_words(const Language *language, const Ids *ids)
{
    Buffer text = {0};
    buffer_printf(&text, " ");
    for (int64_t i = 0; i < ids->count; i++) {
        if (ids->items[i] == tokenizer_vocabulary(language->tokenizer)->end)
            buffer_printf(&text, " ");
        tokenizer_token_bytes(language->tokenizer, ids->items[i], &text);
    }
    char *kept = text.items;
    for (const char *byte = text.items; byte < text.items + text.count; byte++)
        if ((uint8_t)*byte < 0xc0)
            *kept++ = *byte;
    *kept = '\0';
    return text.items;
}

static void typos_are_single_slips_in_the_share_of_words_asked_for(void **state)
{
    (void)state;
    AUTO(Settings) *settings = settings_of("data.objective=typos data.input_length=400 data.typo_probability=0.3");
    AUTO_BATCH batch = {0};
    for (const Language *language = languages; language < languages + COUNT_OF(languages); language++) {
        ObjectiveMix mix = mix_of(settings, language);
        double words = 0, slips = 0, by_growth[3] = {0};
        for (uint64_t place = 0; place < ROWS; place++) {
            const int32_t *row = row_at(language, &mix, place);
            make_example(&mix, row, mix.row_length, place, &batch);
            assert_int_equal(batch.target.count, mix.row_length + 1);
            assert_memory_equal(batch.target.items, row, mix.row_length * sizeof *row);

            AUTO_FREE char *noisy = as_words(language, &batch.source), *clean = as_words(language, &batch.target);
            char *noisy_rest, *clean_rest;
            char *wrong = strtok_r(noisy, " ", &noisy_rest), *right = strtok_r(clean, " ", &clean_rest);
            for (; right; wrong = strtok_r(NULL, " ", &noisy_rest), right = strtok_r(NULL, " ", &clean_rest), words++) {
                assert_non_null(wrong);
                int distance = edit_distance(wrong, right);
                assert_in_range(distance, 0, 1);
                slips += distance;
                by_growth[1 + strlen(wrong) - strlen(right)] += distance;
            }
            assert_null(wrong);
        }
        assert_float_equal(slips / words, 0.3, 0.02);
        for (int growth = 0; growth < 3; growth++)
            assert_true(by_growth[growth] > 0.2 * slips);
    }
}

static void a_mixture_follows_its_weights_however_they_are_spelt(void **state)
{
    (void)state;
    static const char *const spellings[] = {"spans:3,prefix_lm", "[prefix_lm:0.5,spans:1.5]",
                                            "{\"spans\":6,\"prefix_lm\":2}", "[{\"spans\":3},prefix_lm]"};
    AUTO_BATCH batch = {0};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        AUTO_FREE char *line = string_format("data.objective=%s data.input_length=20", spellings[i]);
        AUTO(Settings) *settings = settings_of(line);
        ObjectiveMix mix = mix_of(settings, languages);
        int masked = 0;
        for (uint64_t place = 0; place < 2000; place++) {
            make_example(&mix, row_at(languages, &mix, place), mix.row_length, place, &batch);
            masked += batch.target.items[0] == mix.parts->vocabulary->sentinels[0];
        }
        assert_in_range(masked, 1500 - 70, 1500 + 70);
    }
}

static void bad_objectives_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"data.objective=span", "no objective 'span'; choose from spans, word_spans, prefix_lm, typos"},
        {"data.objective=spans,spans", "named twice"},
        {"data.objective=spans:0", "weight of spans"},
        {"data.objective=spans:3x", "weight of spans"},
        {"data.objective=typos:inf", "weight of typos"},
        {"data.objective=[]", "names no objective"},
        {"data.objective=[3]", "expected names"},
        {"data.typo_probability=0.5", "data.typo_probability has no effect"},
        {"data.objective=typos data.mlm_probability=0.5", "data.mlm_probability has no effect"},
        {"data.objective=word_spans data.input_length=4000", "vocab.sentinels=200"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(Settings) *settings = settings_of(cases[i][0]);
        Error err;
        ObjectiveMix mix;
        assert_refused(objective_mix(settings, languages->tokenizer, &mix, &err), err, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_example_keeps_within_the_limits),
        cmocka_unit_test(word_spans_split_no_word_and_mask_the_share_asked_for),
        cmocka_unit_test(a_row_that_is_one_word_is_still_masked),
        cmocka_unit_test(a_prefix_and_its_target_are_the_row_cut_anywhere),
        cmocka_unit_test(typos_are_single_slips_in_the_share_of_words_asked_for),
        cmocka_unit_test(a_mixture_follows_its_weights_however_they_are_spelt),
        cmocka_unit_test(bad_objectives_are_refused),
    };
    return cmocka_run_group_tests(tests, make_languages, free_languages);
}
