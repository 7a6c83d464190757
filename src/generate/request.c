#include "generate/request.h"

#include <math.h>

#include "generate/constraints.h"
#include "models/family.h"

bool request_check_prompt(const Model *model, int64_t length, Error *err)
{
    return model->max_positions == 0 || length <= model->max_positions ||
           refuse(err, "the prompt has %" PRId64 " tokens, and the model has only %" PRId64 " positions", length,
                  model->max_positions);
}

/* A prompt that fills max_length still gets one token. */
static int64_t length_limit(const Decoding *decoding, int64_t prefix_length)
{
    return decoding->max_length ? min64(decoding->max_new_tokens, max64(decoding->max_length - prefix_length, 1))
                                : decoding->max_new_tokens;
}

Request request_new(const Model *model, const Decoding *decoding, const int32_t *prompt, int64_t length, int64_t index,
                    Ids *answer)
{
    Request request = {
        .model = model,
        .decoding = decoding,
        .random.key = random_fold(random_fold_name(decoding->sampling.seed, "sampling"), index),
        .beams = NEW_ARRAY(Beam, decoding->beams),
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
        ARRAY_PUSH(tokens, model->generation_start);
    request.prefix_length = tokens->count;
    request.min_generated = max64(decoding->min_new_tokens, decoding->min_length - request.prefix_length);
    request.max_generated = length_limit(decoding, request.prefix_length);
    if (model->max_positions) /* the last token is never fed back, so it needs no position */
        request.max_generated = min64(request.max_generated, model->max_positions - request.prefix_length + 1);
    return request;
}

void request_rank(Request *request, Ranking *ranking)
{
    Ids *tokens = &request->beams[0].tokens;
    int64_t positions = request->model->max_positions;
    int64_t kept = positions ? min64(tokens->count, positions + 1 - ranking->longest) : tokens->count;
    memmove(tokens->items, tokens->items + tokens->count - kept, kept * sizeof *tokens->items);
    request->prefix_length = tokens->count = kept;
    request->max_generated = ranking->longest;
    request->ranking = ranking;
}

void request_free(Request *request)
{
    for (int b = 0; b < request->decoding->beams; b++)
        free(request->beams[b].tokens.items);
    free(request->beams);
    free(request->finished.items);
    free(request->best.items);
}

static bool stops_at(const Request *request, int beam, int32_t token)
{
    return model_ends_at(request->model, token) ||
           (request->decoding->chats && token == request->decoding->end_of_turn) ||
           completes_stop_string(request->decoding, &request->beams[beam].tokens, token);
}

static Logits processed(const Request *request, int beam, Logits logits, float **storage)
{
    return logits_process(logits, request->decoding, &request->beams[beam].tokens, &request->model->ends,
                          request->generated > request->min_generated, storage);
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
    AUTO_FREE float *storage = NULL;
    int32_t token = choose_token(request, processed(request, 0, logits, &storage));
    request->stopped = stops_at(request, 0, token);
    request->done = request->stopped || request->generated == request->max_generated;
    ARRAY_PUSH(&request->beams[0].tokens, token);
    ARRAY_PUSH(request->answer, token);
}

/* The best continuations of all beams, as many as transformers looks at: enough to refill the beams even if each of
 * them takes every end token. Any number of one beam's tokens may complete a stop string. */
static Candidates rank_continuations(const Request *request, const Logits *logits)
{
    Candidates candidates = {0};
    int64_t beams = request->decoding->beams, ends = request->model->ends.count, most = max64(2, 1 + ends) * beams;
    for (int b = 0; b < beams; b++) {
        if (request->beams[b].tokens.count == 0)
            continue;
        AUTO_FREE float *storage = NULL;
        Logits scores = processed(request, b, logits[b], &storage);
        int64_t first = candidates.count;
        logits_top_k(scores, request->decoding->stop_strings ? most : beams + ends, &candidates);
        for (int64_t i = first; i < candidates.count; i++) {
            Candidate *candidate = &candidates.items[i];
            *candidate = (Candidate){candidate->score - scores.lse + request->beams[b].score, candidate->token, b};
        }
    }
    candidates_sort(&candidates);
    candidates.count = min64(candidates.count, most);
    return candidates;
}

static float length_normalized(const Request *request, float score, int64_t length)
{
    return score / (float)pow((double)length, request->decoding->length_penalty);
}

static void finish(Request *request, Candidate last, bool stopped)
{
    last.score = length_normalized(request, last.score, request->generated);
    if (request->finished.count == 0 || last.score > request->finished.items[0].score) {
        request->stopped = stopped;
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

/* transformers' rule: continue until as many hypotheses have finished as there are beams, and the best beam would beat
 * none of them if it ended now, or under early_stopping=never at the length that suits it best. */
static bool may_improve(const Request *request, float best_score)
{
    const Decoding *decoding = request->decoding;
    if (request->finished.count < decoding->beams)
        return true;
    bool at_longest = decoding->early_stopping == EARLY_STOPPING_NEVER && decoding->length_penalty > 0;
    return decoding->early_stopping != EARLY_STOPPING_TRUE &&
           length_normalized(request, best_score, at_longest ? request->max_generated : request->generated) >
               request->finished.items[decoding->beams - 1].score;
}

static void advance_beams(Request *request, const Logits *logits)
{
    int beams = request->decoding->beams;
    AUTO_FREE Candidates ranked = rank_continuations(request, logits);
    AUTO_FREE Candidates survivors = {0};
    for (int64_t rank = 0; rank < ranked.count && survivors.count < beams; rank++) {
        bool stops = stops_at(request, ranked.items[rank].beam, ranked.items[rank].token);
        if (!stops && request->generated < request->max_generated)
            ARRAY_PUSH(&survivors, ranked.items[rank]);
        else if (rank < beams)
            finish(request, ranked.items[rank], stops);
    }
    request->done = survivors.count == 0 || !may_improve(request, survivors.items[0].score);
    if (request->done)
        ids_append(request->answer, request->best.items, request->best.count);
    else
        refill_beams(request, &survivors);
}

static void advance_ranking(Request *request, Logits logits)
{
    Ids *tokens = &request->beams[0].tokens;
    request->done = request->stopped = !ranking_advance(request->ranking, logits, tokens, request->prefix_length);
    request->generated = tokens->count - request->prefix_length;
    if (request->done) {
        const Ids *best = &request->ranking->labels->ids.items[ranking_best(request->ranking)];
        ids_append(request->answer, best->items, best->count);
    }
}

void request_advance(Request *request, const Logits *logits)
{
    request->generated++;
    if (request->ranking)
        advance_ranking(request, logits[0]);
    else if (request->decoding->beams == 1)
        advance_single(request, logits[0]);
    else
        advance_beams(request, logits);
}

FinishReason request_finish_reason(const Request *request)
{
    if (request->stopped)
        return FINISH_STOP;
    return request->max_generated < length_limit(request->decoding, request->prefix_length) ? FINISH_POSITIONS
                                                                                            : FINISH_LENGTH;
}
