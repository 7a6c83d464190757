/* Splits the prompts into batches that fit in memory, and runs a decoder on each. */
#include "generate/generator.h"

#include "base/words.h"
#include "generate/decoder.h"
#include "graph/compile.h"
#include "models/family.h"
#include "store/model/placement.h"

/* Larger batches would take more memory, and be no faster. */
enum { MAX_BATCH_TOKENS = 1 << 14, MAX_BATCH_BEAMS = 256, MAX_WAITING_TOKENS = MAX_BATCH_TOKENS / 2 };

struct Generator {
    GeneratorSetup setup;
    Backend *backend;
    Labels labels;
    int64_t first_index; /* of the present run */
    Decoder *kept;       /* the last one, whose KV cache is still in the arena; or NULL */
    DeviceBlock *arena;  /* the largest that it has had to allocate, or NULL */
};

int64_t generator_least_bytes(Backend *backend, const Sharding *sharding, const Model *model, Decoding decoding,
                              int64_t length)
{
    length = model->max_positions ? min64(length, model->max_positions) : length;
    AUTO_FREE int32_t *prompt = NEW_ARRAY(int32_t, length);
    __attribute__((cleanup(request_free))) Request request = request_new(model, &decoding, prompt, length, 0, NULL);
    AUTO_LABELS labels = {0};
    bool ranks = labels_encode(&decoding, model, &labels, &(Error){0});
    __attribute__((cleanup(ranking_free))) Ranking ranking = ranks ? ranking_new(&labels, NULL) : (Ranking){0};
    if (ranking.count > 0)
        request_rank(&request, &ranking);
    return decoder_peak_arena_bytes(backend, sharding, request);
}

Generator *generator_new(GeneratorSetup setup)
{
    Generator *generator = NEW(Generator);
    *generator = (Generator){setup, .backend = setup.weights->block->backend};
    return generator;
}

void generator_free(Generator *generator)
{
    RELEASE(decoder_free, generator->kept);
    RELEASE(device_block_free, generator->arena);
    labels_free(&generator->labels);
    free(generator);
}

void generation_free(Generation *generation)
{
    for (int64_t i = 0; i < generation->answers.count; i++) {
        free(generation->answers.items[i].items);
        ranking_free(&generation->rankings.items[i]);
    }
    free(generation->rankings.items);
    free(generation->answers.items);
    free(generation->reasons.items);
}

const char *generation_label(const Generation *generation, int64_t e)
{
    const Ranking *ranking = &generation->rankings.items[e];
    return ranking->count > 0 ? ranking->labels->texts.items[ranking_best(ranking)] : NULL;
}

void generation_note_cut(const Generation *generation, const Model *model, CutNotes *noted, Reporter *reporter)
{
    for (int64_t i = 0; i < generation->reasons.count; i++) {
        FinishReason reason = generation->reasons.items[i];
        if (reason == FINISH_LENGTH && !noted->length)
            report_note(reporter, "an answer is cut at %" PRId64 " tokens; generate.max_new_tokens sets the limit",
                        generation->answers.items[i].count);
        if (reason == FINISH_POSITIONS && !noted->positions)
            report_note(reporter, "an answer stops where it and its prompt fill the model's %" PRId64 " positions",
                        model->max_positions);
        noted->length |= reason == FINISH_LENGTH;
        noted->positions |= reason == FINISH_POSITIONS;
    }
}

typedef ARRAY(Request) Requests;

/* The first `slots` requests start together, and the others take their places as they end. */
typedef struct {
    ARRAY(Request *) requests;
    int64_t slots;
} Queue;

static void requests_free(Requests *requests)
{
    for (int64_t i = 0; i < requests->count; i++)
        request_free(&requests->items[i]);
    free(requests->items);
}

static int64_t tokens_to_read(const Request *request)
{
    return request->source_length + (request->prefix_length + request->generated) * request->decoding->beams;
}

/* The earliest unfinished requests from `first` on, at most `most` of them. */
static Queue next_batch(const Requests *requests, int64_t first, int64_t most)
{
    Queue queue = {0};
    int64_t tokens = 0, beams = 0;
    for (Request *request = requests->items + first; request < requests->items + requests->count; request++) {
        if (request->done)
            continue;
        tokens += tokens_to_read(request);
        beams += request->decoding->beams;
        if (queue.slots > 0 && (queue.slots == most || tokens > MAX_BATCH_TOKENS || beams > MAX_BATCH_BEAMS))
            break;
        ARRAY_PUSH(&queue.requests, request);
        queue.slots++;
    }
    return queue;
}

/* Queues the requests that follow, up to one that needs a batch of its own: every slot must have room for each. */
static void add_waiting(Queue *queue, const Requests *requests)
{
    assert(queue->slots > 0);
    Request *request = queue->requests.items[queue->slots - 1] + 1;
    for (; request < requests->items + requests->count; request++) {
        if (request->done)
            continue;
        if (request->generated > 0 ||
            tokens_to_read(request) > min64(MAX_WAITING_TOKENS, 2 * MAX_BATCH_TOKENS / queue->slots))
            break;
        ARRAY_PUSH(&queue->requests, request);
    }
}

static bool holds(const DeviceBlock *arena, const Program *program)
{
    return arena && program_arena_bytes(program) <= arena->bytes;
}

static int64_t room_for_arena(const Generator *generator)
{
    return placement_room(generator->backend) + (generator->arena ? generator->arena->bytes : 0);
}

static bool fits(const Generator *generator, const Program *program)
{
    if (holds(generator->setup.shared_arena, program) || holds(generator->arena, program))
        return true;
    return !generator->setup.shared_arena && program_bytes(program) <= room_for_arena(generator);
}

static bool keeps_cache(const Generator *generator, const Requests *requests)
{
    const GeneratorSetup *setup = &generator->setup;
    return setup->keeps_cache && requests->count == 1 && setup->decoding.beams == 1 &&
           !setup->model->family->has_encoder;
}

/* Leaves in `queue` the largest batch that fits, and at least one request. A queue takes memory too. */
static Decoder *plan_decoder(const Generator *generator, const Requests *requests, int64_t first, Queue *queue)
{
    const GeneratorSetup *setup = &generator->setup;
    for (int64_t most = setup->batch_size > 0 ? setup->batch_size : USUAL_BATCH_SIZE;; most = queue->slots * 2 / 3) {
        free(queue->requests.items);
        *queue = next_batch(requests, first, most);
        Request *const *batch = queue->requests.items;
        AUTO(Decoder) *roomy = keeps_cache(generator, requests) ? decoder_new_to_keep(generator->backend, batch) : NULL;
        add_waiting(queue, requests);
        batch = queue->requests.items;
        if (queue->requests.count > queue->slots)
            roomy = decoder_new(generator->backend, setup->split.sharding, batch, queue->requests.count, queue->slots);
        if (roomy && fits(generator, decoder_program(roomy)))
            return TAKE(roomy);
        AUTO(Decoder) *exact =
            decoder_new(generator->backend, setup->split.sharding, batch, queue->slots, queue->slots);
        if (queue->slots == 1 || fits(generator, decoder_program(exact)))
            return TAKE(exact);
    }
}

static const DeviceBlock *find_arena(Generator *generator, const Program *program, Error *err)
{
    if (holds(generator->setup.shared_arena, program))
        return generator->setup.shared_arena;
    if (holds(generator->arena, program))
        return generator->arena;
    int64_t room = room_for_arena(generator);
    if (program_bytes(program) > room) {
        refuse(err,
               "there is not enough memory to answer one prompt: %s is needed, and %s is free; shorten it, or lower "
               "generate.max_new_tokens or generate.num_beams",
               human_bytes(program_bytes(program)).text, human_bytes(room).text);
        return NULL;
    }
    if (generator->arena)
        device_block_free(generator->arena);
    return generator->arena = device_block_new(generator->backend, program_arena_bytes(program), "decoding", err);
}

static bool place(Generator *generator, Program *program, Error *err)
{
    const SplitWeights *split = &generator->setup.split;
    const DeviceBlock *arena = find_arena(generator, program, err);
    bool placed = arena && program_place(program, arena, generator->setup.weights, NULL, err);
    if (!split->mesh)
        return placed;
    program_attach(program, split->links, NULL);
    return mesh_all_succeed(split->mesh, placed, err);
}

static bool start_decoder(Generator *generator, Decoder *decoder, Error *err)
{
    Mesh *mesh = generator->setup.split.mesh;
    if (mesh && mesh_proceed(mesh))
        decoder_send_program(decoder, mesh);
    if (!place(generator, decoder_program(decoder), err))
        return false;
    program_lead(decoder_program(decoder), mesh);
    return true;
}

void generator_follow(GeneratorSetup setup, Interrupt *interrupt)
{
    Mesh *mesh = setup.split.mesh;
    AUTO(Generator) *generator = generator_new(setup);
    while (mesh && mesh_decide(mesh, false)) {
        AUTO(Program) *program = decoder_receive_program(generator->backend, setup.split.sharding, setup.model, mesh);
        if (place(generator, program, &(Error){0})) /* rank 0 reports a failure */
            program_follow(program, mesh, interrupt);
    }
}

static void notify_listener(const Generator *generator, const Requests *requests, Generation *result)
{
    int64_t before = result->complete;
    for (; result->complete < requests->count && requests->items[result->complete].done; result->complete++)
        ARRAY_PUSH(&result->reasons, request_finish_reason(&requests->items[result->complete]));
    Progress progress = generator->setup.progress;
    progress.done = generator->first_index + result->complete;
    if (progress.label && result->complete > before && progress.done != progress.total)
        report_progress(generator->setup.reporter, progress);
    if (generator->setup.listener)
        generator->setup.listener->advanced(generator->setup.listener, result);
}

/* Only a prompt that is a batch by itself can be long enough to surprise. */
static void note_long_prompt(const Generator *generator, const Request *request, const Program *program)
{
    int64_t tokens = request->source_length + request->prefix_length;
    if (tokens <= MAX_BATCH_TOKENS / 2 || request->generated > 0)
        return;
    AUTO_FREE char *what = string_format("reading a prompt of %s tokens", human_count((double)tokens).text);
    double flops = program_cost(program, PHASE_SOURCE).flops + program_cost(program, PHASE_TOKENS).flops;
    program_note_if_slow(program, flops, what, generator->setup.reporter);
}

static bool run_next_batch(Generator *generator, const Requests *requests, Interrupt *interrupt, Generation *result,
                           Error *err)
{
    AUTO_FREE Queue queue = {0};
    AUTO(Decoder) *decoder = TAKE(generator->kept);
    int64_t cached = decoder && keeps_cache(generator, requests) ? decoder_continue(decoder, requests->items) : -1;
    if (cached < 0) {
        RELEASE(decoder_free, decoder);
        decoder = plan_decoder(generator, requests, result->complete, &queue);
        if (!start_decoder(generator, decoder, err))
            return false;
        note_long_prompt(generator, queue.requests.items[0], decoder_program(decoder));
    } else if (result->answers.items[0].count == 0) {
        result->cached_tokens = cached;
    }
    while (decoder_is_busy(decoder) && !result->interrupted) {
        StepOutcome outcome = decoder_step(decoder, interrupt);
        if (!program_check(decoder_program(decoder), err))
            return false;
        if (outcome == STEP_NOT_FINITE)
            return failure(err, "the model's logits are not finite, so there is no token to choose");
        result->interrupted = outcome == STEP_INTERRUPTED;
        notify_listener(generator, requests, result);
    }
    if (keeps_cache(generator, requests) && !result->interrupted)
        generator->kept = TAKE(decoder);
    return true;
}

static bool encode_labels_once(Generator *generator, Error *err)
{
    const GeneratorSetup *setup = &generator->setup;
    if (generator->labels.texts.count > 0 || labels_encode(&setup->decoding, setup->model, &generator->labels, err))
        return true;
    labels_free(&generator->labels);
    generator->labels = (Labels){0};
    return false;
}

bool generator_run(Generator *generator, const Batch *prompts, int64_t first_index, Interrupt *interrupt,
                   Generation *result, Error *err)
{
    const GeneratorSetup *setup = &generator->setup;
    *result = (Generation){0};
    generator->first_index = first_index;
    if (!encode_labels_once(generator, err))
        return false;
    for (int64_t e = 0; e < prompts->examples; e++) {
        const char *text = prompts->answers.count == prompts->examples ? prompts->answers.items[e].prompt : NULL;
        ARRAY_PUSH(&result->answers, (Ids){0});
        ARRAY_PUSH(&result->rankings, ranking_new(&generator->labels, text));
    }
    __attribute__((cleanup(requests_free))) Requests requests = {0};
    ARRAY_RESERVE(&requests, prompts->examples);
    for (int64_t e = 0; e < prompts->examples; e++) {
        int64_t first = prompts->source_offsets.items[e], length = prompts->source_offsets.items[e + 1] - first;
        if (!request_check_prompt(setup->model, length, err))
            return false;
        ARRAY_PUSH(&requests, request_new(setup->model, &setup->decoding, length ? prompts->source.items + first : NULL,
                                          length, first_index + e, &result->answers.items[e]));
        if (result->rankings.items[e].count > 0)
            request_rank(&requests.items[e], &result->rankings.items[e]);
    }
    while (result->complete < requests.count && !result->interrupted)
        if (!run_next_batch(generator, &requests, interrupt_or_cancel(interrupt, setup->reporter), result, err))
            return false;
    return report_goes_on(setup->reporter, err);
}
