#include "store/run/snapshot.h"

#include <string.h>
#include <sys/mman.h>

#include "base/platform.h"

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

void snapshot_copy_rest(SnapshotCopy *copy)
{
    madvise(copy->mapping, copy->mapped_bytes, MADV_FREE);
}
