/* Deals the prompts out to decoders, in groups that fit the memory. */
#include "generate/generator.h"

#include "base/words.h"
#include "generate/decoder.h"
#include "store/model/placement.h"

/* Larger groups would take more memory, and be no faster. */
enum { MOST_TOKENS_AT_ONCE = 1 << 14, MOST_BEAMS_AT_ONCE = 256 };

struct Generator {
    GeneratorSetup setup;
    Backend *backend;
    DeviceBlock *own; /* the largest arena that it has had to allocate, or NULL */
};

int64_t generator_least_bytes(Backend *backend, const Model *model, Decoding decoding, int64_t length)
{
    length = model->longest ? min64(length, model->longest) : length;
    AUTO_FREE int32_t *prompt = NEW_ARRAY(int32_t, length);
    __attribute__((cleanup(search_free))) Search search = search_begin(model, &decoding, prompt, length, 0, NULL);
    return decoder_last_arena_bytes(backend, search);
}

Generator *generator_new(GeneratorSetup setup)
{
    Generator *generator = NEW(Generator);
    *generator = (Generator){setup, .backend = setup.weights->block->backend};
    return generator;
}

void generator_free(Generator *generator)
{
    if (generator->own)
        device_block_free(generator->own);
    free(generator);
}

void generation_free(Generation *generation)
{
    for (int64_t i = 0; i < generation->answers.count; i++)
        free(generation->answers.items[i].items);
    free(generation->answers.items);
}

typedef ARRAY(Search) Searches;
typedef ARRAY(Search *) Group;

static void searches_free(Searches *searches)
{
    for (int64_t i = 0; i < searches->count; i++)
        search_free(&searches->items[i]);
    free(searches->items);
}

/* The earliest searches that are not done, from `first` on. */
static Group next_group(const Searches *searches, int64_t first)
{
    Group group = {0};
    int64_t tokens = 0, beams = 0;
    for (Search *search = searches->items + first; search < searches->items + searches->count; search++) {
        if (search->done)
            continue;
        tokens += search->source_length + (search->given + search->made) * search->decoding->beams;
        beams += search->decoding->beams;
        if (group.count > 0 && (tokens > MOST_TOKENS_AT_ONCE || beams > MOST_BEAMS_AT_ONCE))
            break;
        ARRAY_PUSH(&group, search);
    }
    return group;
}

static bool holds(const DeviceBlock *arena, const Program *program)
{
    return arena && program_arena_bytes(program) <= arena->bytes;
}

static int64_t room_for_own_arena(const Generator *generator)
{
    return placement_room(generator->backend) + (generator->own ? generator->own->bytes : 0);
}

static bool fits(const Generator *generator, const Program *program)
{
    if (holds(generator->setup.lent, program) || holds(generator->own, program))
        return true;
    return !generator->setup.lent && program_bytes(program) <= room_for_own_arena(generator);
}

/* For as many of the group as fit, and at least for its first. */
static Decoder *plan_decoder(const Generator *generator, const Group *group)
{
    for (int64_t count = group->count;; count = count * 2 / 3) {
        Decoder *decoder = decoder_new(generator->backend, group->items, count);
        if (count <= 1 || fits(generator, decoder_program(decoder)))
            return decoder;
        decoder_free(decoder);
    }
}

static const DeviceBlock *find_arena(Generator *generator, const Program *program, Error *err)
{
    if (holds(generator->setup.lent, program))
        return generator->setup.lent;
    if (holds(generator->own, program))
        return generator->own;
    int64_t room = room_for_own_arena(generator);
    if (program_bytes(program) > room) {
        refuse(err,
               "there is not enough memory to answer one prompt: %s is needed, and %s is free; shorten it, or lower "
               "generate.max_new_tokens or generate.num_beams",
               human_bytes(program_bytes(program)).text, human_bytes(room).text);
        return NULL;
    }
    if (generator->own)
        device_block_free(generator->own);
    return generator->own = device_block_new(generator->backend, program_arena_bytes(program), "decoding", err);
}

static void announce_step(const Generator *generator, const Searches *searches, Generation *result)
{
    while (result->complete < searches->count && searches->items[result->complete].done)
        result->out_of_positions += search_ran_out_of_positions(&searches->items[result->complete++]);
    if (generator->setup.listener)
        generator->setup.listener->advanced(generator->setup.listener, result);
}

static bool run_next_group(Generator *generator, const Searches *searches, Interrupt *interrupt, Generation *result,
                           Error *err)
{
    AUTO_FREE Group group = next_group(searches, result->complete);
    AUTO(Decoder) *decoder = plan_decoder(generator, &group);
    const DeviceBlock *arena = find_arena(generator, decoder_program(decoder), err);
    if (!arena || !program_place(decoder_program(decoder), arena, generator->setup.weights, NULL, err))
        return false;
    while (decoder_is_busy(decoder) && !result->interrupted) {
        StepOutcome outcome = decoder_step(decoder, interrupt);
        if (!program_check(decoder_program(decoder), err))
            return false;
        if (outcome == STEP_NOT_FINITE)
            return failure(err, "the model's logits are not finite, so there is no token to choose");
        result->interrupted = outcome == STEP_INTERRUPTED;
        announce_step(generator, searches, result);
    }
    return true;
}

bool generator_run(Generator *generator, const Batch *prompts, int64_t first_place, Interrupt *interrupt,
                   Generation *result, Error *err)
{
    const GeneratorSetup *setup = &generator->setup;
    *result = (Generation){0};
    for (int64_t e = 0; e < prompts->examples; e++)
        ARRAY_PUSH(&result->answers, (Ids){0});
    __attribute__((cleanup(searches_free))) Searches searches = {0};
    ARRAY_RESERVE(&searches, prompts->examples);
    for (int64_t e = 0; e < prompts->examples; e++) {
        int64_t first = prompts->source_offsets.items[e], length = prompts->source_offsets.items[e + 1] - first;
        if (!search_check_prompt(setup->model, length, err))
            return false;
        ARRAY_PUSH(&searches,
                   search_begin(setup->model, &setup->decoding, length ? prompts->source.items + first : NULL, length,
                                first_place + e, &result->answers.items[e]));
    }
    while (result->complete < searches.count && !result->interrupted)
        if (!run_next_group(generator, &searches, interrupt, result, err))
            return false;
    return true;
}
