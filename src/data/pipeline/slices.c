#include "data/pipeline/slices.h"

#include <math.h>

#include "data/pipeline/shuffle.h"

enum {
    PLACES = 256,            /* that a round reads at, in all its files together */
    FEW_FILES = 8,           /* fewer cannot mix a source by themselves */
    CHEAP_PASS = 128 * MIB,  /* stored bytes that can be decompressed again for every round */
    ROUNDS_WITH_A_PASS = 16, /* rounds that each cost a longer pass grow until a group has only so many */
    MOST_SAMPLED_FILES = 4096,
};

/* Files order[first] to order[first + count - 1], read in so many rounds. */
typedef struct {
    int64_t first, count, stored_bytes, rounds;
    bool at_many_places; /* otherwise each file is read from front to back, one slice a round */
} Group;

FileSlices slices_of_everything(const Source *source)
{
    FileSlices slices = {0};
    for (int64_t file = 0; file < source->files.count; file++)
        ARRAY_PUSH(&slices, (FileSlice){file, 0, 1});
    return slices;
}

double slices_stored_bytes(const Source *source, const FileSlices *slices)
{
    double bytes = 0;
    for (int64_t i = 0; i < slices->count; i++)
        bytes += (double)source->files.items[slices->items[i].file].size / (double)slices->items[i].parts;
    return bytes;
}

/* On the hub, the first epoch starts with files from all over the list, whatever the seed. Its first round then serves
 * as the sample too, and nothing is downloaded for that alone. */
static int64_t *order_files(const Source *source, RoundOrder order, int64_t epoch)
{
    int64_t count = source->files.count, *files = NEW_ARRAY(int64_t, count);
    bool starts_evenly = order.shuffled && epoch == 0 && data_files_are_remote(&source->files);
    int64_t fixed = starts_evenly ? min64(source->streaming.group_files, count) : 0;
    for (int64_t file = 0, even = 0, other = fixed; file < count; file++)
        files[even < fixed && file == even * count / fixed ? even++ : other++] = file;
    if (order.shuffled)
        shuffle(files + fixed, count - fixed, random_fold(random_fold_name(order.key, "files"), epoch));
    return files;
}

/* A group has enough files to mix, and enough text for a round. `rest` is the stored bytes from `first` on. */
static Group next_group(const Source *source, const int64_t *order, int64_t first, int64_t rest, bool shuffled)
{
    const Streaming *streaming = &source->streaming;
    int64_t wanted = shuffled ? streaming->group_files : 1, left = source->files.count - first;
    double enough = (double)streaming->round_bytes / streaming->expansion;
    bool by_count = !shuffled || data_files_are_remote(&source->files); /* no more downloads than are needed */
    Group group = {.first = first};
    while (group.count < left && (group.count < wanted || (!by_count && (double)group.stored_bytes < enough)))
        group.stored_bytes += source->files.items[order[first + group.count++]].size;
    if (left - group.count < wanted || (!by_count && (double)(rest - group.stored_bytes) < enough))
        group = (Group){.first = first, .count = left, .stored_bytes = rest};

    bool needs_pass = !streaming->can_jump && group.stored_bytes > CHEAP_PASS;
    group.at_many_places = shuffled && (!needs_pass || source->files.count < FEW_FILES);
    double text = (double)group.stored_bytes * streaming->expansion, round_bytes = (double)streaming->round_bytes;
    if (needs_pass && group.at_many_places)
        round_bytes = fmax(round_bytes, fmin(text / ROUNDS_WITH_A_PASS, (double)streaming->largest_round));
    group.rounds = max64((int64_t)ceil(text / round_bytes), 1);
    return group;
}

static int by_place(const void *first, const void *second)
{
    const FileSlice *a = first, *b = second;
    return a->file != b->file ? (a->file > b->file) - (a->file < b->file) : (a->part > b->part) - (a->part < b->part);
}

/* The places are evenly spaced, so each round of a sorted file holds all its labels in their true proportions. */
static FileSlices slices_of_group(const Source *source, const int64_t *order, Group group, int64_t round)
{
    FileSlices slices = {0};
    for (int64_t i = group.first; i < group.first + group.count; i++) {
        int64_t file = order[i];
        double share = (double)source->files.items[file].size / (double)max64(group.stored_bytes, 1);
        int64_t places = group.at_many_places ? max64(llround(share * PLACES), 1) : 1;
        bool is_small = share * (double)group.rounds * PLACES < 1; /* not worth opening for every round */
        if (group.rounds == 1 || (is_small && file % group.rounds == round))
            ARRAY_PUSH(&slices, (FileSlice){file, 0, 1});
        for (int64_t place = 0; place < places && group.rounds > 1 && !is_small; place++)
            ARRAY_PUSH(&slices, (FileSlice){file, place * group.rounds + round, places * group.rounds});
    }
    if (slices.count > 0)
        qsort(slices.items, slices.count, sizeof(FileSlice), by_place);
    return slices;
}

FileSlices slices_of_round(const Source *source, RoundOrder order, int64_t epoch, int64_t round, int64_t *rounds)
{
    AUTO_FREE int64_t *files = order_files(source, order, epoch);
    FileSlices slices = {0};
    *rounds = 0;
    for (int64_t first = 0, rest = data_files_size(&source->files); first < source->files.count;) {
        Group group = next_group(source, files, first, rest, order.shuffled);
        if (round >= *rounds && round < *rounds + group.rounds)
            slices = slices_of_group(source, files, group, round - *rounds);
        *rounds += group.rounds;
        first += group.count;
        rest -= group.stored_bytes;
    }
    return slices;
}

bool slices_vary(const Source *source)
{
    return source->streamed && source->files.count >= 2 * source->streaming.group_files;
}

FileSlices slices_of_sample(const Source *source)
{
    const Streaming *streaming = &source->streaming;
    int64_t count = source->files.count, sampled = min64(count, MOST_SAMPLED_FILES), rounds;
    if (!slices_vary(source) || data_files_are_remote(&source->files))
        return slices_of_round(source, (RoundOrder){.shuffled = true}, 0, 0, &rounds);

    double text = (double)data_files_size(&source->files) * streaming->expansion * (double)sampled / (double)count;
    int64_t parts = max64((int64_t)ceil(text / (double)streaming->round_bytes), 1);
    Random random = {.key = random_fold_name(0, "sample")};
    FileSlices slices = {0};
    for (int64_t i = 0; i < sampled; i++)
        ARRAY_PUSH(&slices, (FileSlice){i * count / sampled,
                                        streaming->can_jump ? (int64_t)random_below(&random, parts) : 0, parts});
    return slices;
}
