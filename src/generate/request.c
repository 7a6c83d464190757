#include "generate/request.h"

#include "models/family.h"

bool request_check_prompt(const Model *model, int64_t length, Error *err)
{
    return model->longest == 0 || length <= model->longest ||
           refuse(err, "the prompt has %" PRId64 " tokens, and the model has only %" PRId64 " positions", length,
                  model->longest);
}

Request request_new(const Model *model, const Decoding *decoding, const int32_t *prompt, int64_t length, int64_t index,
                    Ids *answer)
{
    Request request = {
        .model = model,
        .decoding = decoding,
        .random.key = random_fold(random_fold_name(decoding->sampling.seed, "sampling"), index),
        .beams = NEW_ARRAY(Beam, decoding->beams),
        .max_generated = decoding->max_new_tokens,
        .answer = answer,
    };
    Ids *tokens = &request.beams[0].tokens;
    if (model->family->has_encoder) {
        request.source = prompt;
        request.source_length = length;
    } else if (length > 0) {
        ids_append(tokens, prompt, length);
    }
    if (tokens->count == 0)
        ARRAY_PUSH(tokens, model->start);
    request.prefix_length = tokens->count;
    if (model->longest) /* the last token is never fed back, so it needs no position */
        request.max_generated = min64(request.max_generated, model->longest - request.prefix_length + 1);
    return request;
}

void request_free(Request *request)
{
    for (int b = 0; b < request->decoding->beams; b++)
        free(request->beams[b].tokens.items);
    free(request->beams);
    free(request->finished.items);
    free(request->best.items);
}

static bool ends_sequence(const Request *request, int32_t token)
{
    return request->generated == request->max_generated || model_ends_at(request->model, token);
}

static int32_t choose_token(Request *request, Logits logits)
{
    if (request->decoding->sampling.temperature > 0)
        return logits_sample(logits, request->decoding->sampling, random_uniform(&request->random));
    AUTO_FREE Candidates likeliest = {0};
    logits_top_k(logits, 1, &likeliest);
    return likeliest.items[0].token;
}

static void advance_single(Request *request, Logits logits)
{
    int32_t token = choose_token(request, logits);
    ARRAY_PUSH(&request->beams[0].tokens, token);
    ARRAY_PUSH(request->answer, token);
    request->done = ends_sequence(request, token);
}

/* The best continuations of all beams: enough to refill the beams even if each of them takes every end token. */
static Candidates rank_continuations(const Request *request, const Logits *logits)
{
    Candidates candidates = {0};
    int64_t wanted = request->decoding->beams + request->model->ends.count;
    for (int b = 0; b < request->decoding->beams; b++) {
        if (request->beams[b].tokens.count == 0)
            continue;
        int64_t first = candidates.count;
        logits_top_k(logits[b], wanted, &candidates);
        for (Candidate *candidate = candidates.items + first; candidate < candidates.items + candidates.count;
             candidate++)
            *candidate = (Candidate){candidate->score - logits[b].lse + request->beams[b].score, candidate->token, b};
    }
    candidates_sort(&candidates);
    return candidates;
}

/* transformers' length_penalty=1. */
static float length_normalized(const Request *request, float score)
{
    return score / (float)request->generated;
}

static void finish(Request *request, Candidate last)
{
    last.score = length_normalized(request, last.score);
    if (request->finished.count == 0 || last.score > request->finished.items[0].score) {
        request->best.count = 0;
        ids_append(&request->best, request->beams[last.beam].tokens.items + request->prefix_length,
                   request->generated - 1);
        ARRAY_PUSH(&request->best, last.token);
    }
    ARRAY_PUSH(&request->finished, last);
    candidates_sort(&request->finished);
    request->finished.count = min64(request->finished.count, request->decoding->beams);
}

static void extend(Beam *beam, Candidate candidate)
{
    ARRAY_PUSH(&beam->tokens, candidate.token);
    beam->score = candidate.score;
    beam->parent = candidate.beam;
}

/* A beam's best continuation stays in place, so its KV cache does not move. Its other continuations replace the beams
 * that have none. */
static void refill_beams(Request *request, const Candidates *survivors)
{
    Beam *beams = request->beams;
    int64_t length = request->prefix_length + request->generated - 1;
    AUTO_FREE Candidates moving = {0};
    for (int64_t i = 0; i < survivors->count; i++) {
        Candidate candidate = survivors->items[i];
        if (beams[candidate.beam].tokens.count == length)
            extend(&beams[candidate.beam], candidate);
        else
            ARRAY_PUSH(&moving, candidate);
    }
    for (int b = 0, moved = 0; b < request->decoding->beams; b++) {
        if (beams[b].tokens.count > length)
            continue;
        beams[b].tokens.count = 0;
        if (moved < moving.count) {
            Candidate candidate = moving.items[moved++];
            ids_append(&beams[b].tokens, beams[candidate.beam].tokens.items, length);
            extend(&beams[b], candidate);
        }
    }
}

/* transformers' rule without early_stopping: continue until as many hypotheses have finished as there are beams, and
 * the best beam, if it ended now, would beat none of them. */
static bool may_improve(const Request *request, float best_score)
{
    int beams = request->decoding->beams;
    return request->finished.count < beams ||
           length_normalized(request, best_score) > request->finished.items[beams - 1].score;
}

static void advance_beams(Request *request, const Logits *logits)
{
    int beams = request->decoding->beams;
    AUTO_FREE Candidates ranked = rank_continuations(request, logits);
    AUTO_FREE Candidates survivors = {0};
    for (int64_t rank = 0; rank < ranked.count && survivors.count < beams; rank++) {
        if (!ends_sequence(request, ranked.items[rank].token))
            ARRAY_PUSH(&survivors, ranked.items[rank]);
        else if (rank < beams)
            finish(request, ranked.items[rank]);
    }
    request->done = survivors.count == 0 || !may_improve(request, survivors.items[0].score);
    if (request->done)
        ids_append(request->answer, request->best.items, request->best.count);
    else
        refill_beams(request, &survivors);
}

void request_advance(Request *request, const Logits *logits)
{
    request->generated++;
    if (request->decoding->beams == 1)
        advance_single(request, logits[0]);
    else
        advance_beams(request, logits);
}

bool request_ran_out_of_positions(const Request *request)
{
    const Ids *answer = request->answer;
    return request->max_generated < request->decoding->max_new_tokens &&
           !model_ends_at(request->model, answer->items[answer->count - 1]);
}
