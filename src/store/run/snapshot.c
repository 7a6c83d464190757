#include "store/run/snapshot.h"

#include <string.h>
#include <sys/mman.h>

#include "base/floats.h"
#include "base/platform.h"
#include "store/model/adapter.h"

/* A view that fails at a value that is not finite, so that the check costs no pass of its own over memory. */
typedef struct {
    TensorSet set;
    TensorSet *source;
} FiniteTensors;

bool all_finite(const float *values, int64_t count)
{
    /* Adding 1 to an exponent of all ones carries into the sign. A block of fixed length is vectorised at -O2. */
    enum { BLOCK = 64, EXPONENT = 0x7f800000, EXPONENT_ONE = 0x00800000 };
    uint32_t carries = 0;
    int64_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            carries |= (bits_of_float(values[i + j]) & EXPONENT) + EXPONENT_ONE;
    for (; i < count; i++)
        carries |= (bits_of_float(values[i]) & EXPONENT) + EXPONENT_ONE;
    return carries >> 31 == 0;
}

static bool read_finite(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    TensorSet *source = ((FiniteTensors *)self)->source;
    if (!source->read(source, index, first, count, out, err))
        return false;
    return all_finite(out, count) ||
           failure(err, "%s holds a value that is not finite, and such a state is never saved",
                   self->infos[index].name);
}

static FiniteTensors finite_view(TensorSet *source)
{
    return (FiniteTensors){{.count = source->count, .infos = source->infos, .read = read_finite}, source};
}

static bool write_finite(Staging *staging, const char *stem, TensorSet *tensors, Error *err)
{
    FiniteTensors finite = finite_view(tensors);
    return tensor_files_write(staging, stem, &finite.set, TYPE_F32, err);
}

bool checkpoint_write_model(Staging *staging, const Snapshot *snapshot, Error *err)
{
    FiniteTensors weights = finite_view(snapshot->weights);
    const Model *model = snapshot->model;
    const Tokenizer *tokenizer = snapshot->tokenizer;
    const Json *generation = snapshot->generation;
    return (snapshot->adapter
                ? adapter_write(staging, snapshot->adapter, model, tokenizer, generation, &weights.set, TYPE_F32, err)
                : model_folder_write(staging, model, tokenizer, generation, &weights.set, TYPE_F32, err)) &&
           (!snapshot->caller_weights || write_finite(staging, CALLER_STEM, snapshot->caller_weights, err));
}

static Json *mark_to_json(FileMark mark)
{
    Json *json = json_new_object();
    json_set(json, "bytes", json_new_integer(mark.bytes));
    json_set(json, "tail_xxh3", manifest_new_checksum(mark.tail));
    return json;
}

bool checkpoint_write(Staging *staging, const Snapshot *snapshot, LogMark log, Error *err)
{
    AUTO(Json) *facts = json_new_object();
    json_set(facts, "kind", json_new_string("checkpoint"));
    json_set(facts, "step", json_new_integer(snapshot->step));
    json_set(facts, "finished", json_new_bool(snapshot->finished));
    json_set(facts, "held_out_loss", json_new_real(snapshot->held_out_loss));
    json_set(facts, "score", score_to_json(&snapshot->score));
    Json *lines = json_set(facts, "log", mark_to_json(log.lines));
    Json *events = json_set(lines, "events", mark_to_json(log.events.place));
    json_set(events, "file", json_new_integer(log.events.file));
    json_set(facts, "state", json_clone(snapshot->state));

    return checkpoint_write_model(staging, snapshot, err) &&
           write_finite(staging, OPTIMIZER_STEM, snapshot->optimizer, err) && manifest_write(staging, facts, err);
}

enum { HUGE_PAGE = 2 * MIB };

typedef struct {
    TensorSet set;
    TensorInfo *infos;
    Strings names;
    int64_t *starts; /* of each tensor in the block, and of what follows the last */
    float *block;
} CopiedTensors;

struct SnapshotCopy {
    Snapshot snapshot;
    Json *state;
    CopiedTensors weights, optimizer;
    void *mapping;
    int64_t mapped_bytes;
};

static bool read_copied(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    (void)err;
    CopiedTensors *copied = (CopiedTensors *)self;
    memcpy(out, copied->block + copied->starts[index] + first, count * sizeof *out);
    return true;
}

/* Places the tensors of `source` from element `start` on, and returns where they end. */
static int64_t lay_out(CopiedTensors *copied, const TensorSet *source, int64_t start)
{
    copied->infos = NEW_ARRAY(TensorInfo, source->count);
    copied->starts = NEW_ARRAY(int64_t, source->count + 1);
    copied->starts[0] = start;
    for (int i = 0; i < source->count; i++) {
        ARRAY_PUSH(&copied->names, string_copy(source->infos[i].name));
        copied->infos[i] = source->infos[i];
        copied->infos[i].name = copied->names.items[i];
        copied->starts[i + 1] = copied->starts[i] + tensor_elements(&source->infos[i]);
    }
    copied->set = (TensorSet){.count = source->count, .infos = copied->infos, .read = read_copied};
    return copied->starts[source->count];
}

static void free_layout(CopiedTensors *copied)
{
    free(copied->infos);
    free(copied->starts);
    strings_free(&copied->names);
}

SnapshotCopy *snapshot_copy_new(const Snapshot *like)
{
    SnapshotCopy *copy = NEW(SnapshotCopy);
    int64_t elements = lay_out(&copy->optimizer, like->optimizer, lay_out(&copy->weights, like->weights, 0));
    copy->mapped_bytes = max64(elements, 1) * (int64_t)sizeof(float);
    copy->mapping = mmap(NULL, copy->mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy->mapping == MAP_FAILED) {
        snapshot_copy_free(copy);
        return NULL;
    }
    if (copy->mapped_bytes >= HUGE_PAGE)
        platform_advise_huge_pages(copy->mapping, copy->mapped_bytes);
    copy->weights.block = copy->optimizer.block = copy->mapping;
    return copy;
}

void snapshot_copy_free(SnapshotCopy *copy)
{
    if (!copy)
        return;
    if (copy->mapping != MAP_FAILED)
        munmap(copy->mapping, copy->mapped_bytes);
    free_layout(&copy->weights);
    free_layout(&copy->optimizer);
    json_free(copy->state);
    free(copy);
}

static bool fill(CopiedTensors *copied, TensorSet *source, Error *err)
{
    assert(source->count == copied->set.count);
    for (int i = 0; i < source->count; i++) {
        int64_t start = copied->starts[i], count = copied->starts[i + 1] - start;
        assert(count == tensor_elements(&source->infos[i]));
        if (!source->read(source, i, 0, count, copied->block + start, err))
            return false;
    }
    return true;
}

const Snapshot *snapshot_copy_take(SnapshotCopy *copy, const Snapshot *snapshot, Error *err)
{
    if (!fill(&copy->weights, snapshot->weights, err) || !fill(&copy->optimizer, snapshot->optimizer, err))
        return NULL;
    json_free(copy->state);
    copy->state = json_clone(snapshot->state);
    copy->snapshot = *snapshot;
    copy->snapshot.state = copy->state;
    copy->snapshot.weights = &copy->weights.set;
    copy->snapshot.optimizer = &copy->optimizer.set;
    return &copy->snapshot;
}

void snapshot_copy_release(SnapshotCopy *copy)
{
    madvise(copy->mapping, copy->mapped_bytes, MADV_FREE);
}
