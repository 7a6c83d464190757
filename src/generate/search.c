#include "generate/search.h"

#include "models/family.h"

bool search_check_prompt(const Model *model, int64_t length, Error *err)
{
    return model->longest == 0 || length <= model->longest ||
           refuse(err, "the prompt has %" PRId64 " tokens, and the model has only %" PRId64 " positions", length,
                  model->longest);
}

Search search_begin(const Model *model, const Decoding *decoding, const int32_t *prompt, int64_t length, int64_t place,
                    Ids *answer)
{
    Search search = {
        .model = model,
        .decoding = decoding,
        .random.key = random_fold(random_fold_name(decoding->sampling.seed, "sampling"), place),
        .beams = NEW_ARRAY(Beam, decoding->beams),
        .most = decoding->max_new_tokens,
        .answer = answer,
    };
    Ids *text = &search.beams[0].text;
    if (model->family->has_encoder) {
        search.source = prompt;
        search.source_length = length;
    } else if (length > 0) {
        ids_append(text, prompt, length);
    }
    if (text->count == 0)
        ARRAY_PUSH(text, model->start);
    search.given = text->count;
    if (model->longest) /* the last token to be made is never read, so it needs no position */
        search.most = min64(search.most, model->longest - search.given + 1);
    return search;
}

void search_free(Search *search)
{
    for (int b = 0; b < search->decoding->beams; b++)
        free(search->beams[b].text.items);
    free(search->beams);
    free(search->finished.items);
    free(search->best.items);
}

static bool ends_text(const Search *search, int32_t token)
{
    return search->made == search->most || model_ends_at(search->model, token);
}

static int32_t choose_token(Search *search, Logits logits)
{
    if (search->decoding->sampling.temperature > 0)
        return choose_sample(logits, search->decoding->sampling, random_uniform(&search->random));
    AUTO_FREE Choices likeliest = {0};
    choose_likeliest(logits, 1, &likeliest);
    return likeliest.items[0].token;
}

static void advance_alone(Search *search, Logits logits)
{
    int32_t token = choose_token(search, logits);
    ARRAY_PUSH(&search->beams[0].text, token);
    ARRAY_PUSH(search->answer, token);
    search->done = ends_text(search, token);
}

/* The best ways to go on from any beam: enough to fill the beams again even if every one of them can end. */
static Choices rank_continuations(const Search *search, const Logits *logits)
{
    Choices choices = {0};
    int64_t wanted = search->decoding->beams + search->model->ends.count;
    for (int b = 0; b < search->decoding->beams; b++) {
        if (search->beams[b].text.count == 0)
            continue;
        int64_t first = choices.count;
        choose_likeliest(logits[b], wanted, &choices);
        for (Choice *choice = choices.items + first; choice < choices.items + choices.count; choice++)
            *choice = (Choice){choice->score - logits[b].lse + search->beams[b].score, choice->token, b};
    }
    choices_sort(&choices);
    return choices;
}

/* Texts of different lengths compare by their mean: a length penalty of 1. */
static float per_token(const Search *search, float score)
{
    return score / (float)search->made;
}

static void finish(Search *search, Choice last)
{
    last.score = per_token(search, last.score);
    if (search->finished.count == 0 || last.score > search->finished.items[0].score) {
        search->best.count = 0;
        ids_append(&search->best, search->beams[last.beam].text.items + search->given, search->made - 1);
        ARRAY_PUSH(&search->best, last.token);
    }
    ARRAY_PUSH(&search->finished, last);
    choices_sort(&search->finished);
    search->finished.count = min64(search->finished.count, search->decoding->beams);
}

static void extend(Beam *beam, Choice choice)
{
    ARRAY_PUSH(&beam->text, choice.token);
    beam->score = choice.score;
    beam->parent = choice.beam;
}

/* A beam's best continuation stays where it is, so nothing of its cache moves. Its others take the places of the beams
 * that have none. */
static void refill_beams(Search *search, const Choices *survivors)
{
    Beam *beams = search->beams;
    int64_t length = search->given + search->made - 1;
    AUTO_FREE Choices moving = {0};
    for (int64_t i = 0; i < survivors->count; i++) {
        Choice choice = survivors->items[i];
        if (beams[choice.beam].text.count == length)
            extend(&beams[choice.beam], choice);
        else
            ARRAY_PUSH(&moving, choice);
    }
    for (int b = 0, moved = 0; b < search->decoding->beams; b++) {
        if (beams[b].text.count > length)
            continue;
        beams[b].text.count = 0;
        if (moved < moving.count) {
            Choice choice = moving.items[moved++];
            ids_append(&beams[b].text, beams[choice.beam].text.items, length);
            extend(&beams[b], choice);
        }
    }
}

/* transformers' rule without early_stopping: go on until as many texts have ended as there are beams, and the best
 * beam, if it ended now, would beat none of them. */
static bool may_improve(const Search *search, float best_score)
{
    int beams = search->decoding->beams;
    return search->finished.count < beams || per_token(search, best_score) > search->finished.items[beams - 1].score;
}

static void advance_beams(Search *search, const Logits *logits)
{
    int beams = search->decoding->beams;
    AUTO_FREE Choices ranked = rank_continuations(search, logits);
    AUTO_FREE Choices survivors = {0};
    for (int64_t rank = 0; rank < ranked.count && survivors.count < beams; rank++) {
        if (!ends_text(search, ranked.items[rank].token))
            ARRAY_PUSH(&survivors, ranked.items[rank]);
        else if (rank < beams)
            finish(search, ranked.items[rank]);
    }
    search->done = survivors.count == 0 || !may_improve(search, survivors.items[0].score);
    if (search->done)
        ids_append(search->answer, search->best.items, search->best.count);
    else
        refill_beams(search, &survivors);
}

void search_advance(Search *search, const Logits *logits)
{
    search->made++;
    if (search->decoding->beams == 1)
        advance_alone(search, logits[0]);
    else
        advance_beams(search, logits);
}

bool search_ran_out_of_positions(const Search *search)
{
    const Ids *answer = search->answer;
    return search->most < search->decoding->max_new_tokens &&
           !model_ends_at(search->model, answer->items[answer->count - 1]);
}
