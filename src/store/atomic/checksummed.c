#include "store/atomic/checksummed.h"

#include "base/checksum.h"
#include "store/atomic/manifest.h"

typedef struct {
    TensorSet set;
    TensorSet *source;
    Json *checksums;
    char *complaint;
    /* The tensor being read: */
    Checksum *running;
    int index;
    int64_t done;
} Vouched;

static bool judge(Vouched *vouched, const char *name, Error *err)
{
    AUTO(Json) *found = manifest_new_checksum(checksum_value(vouched->running));
    if (!json_has(vouched->checksums, name))
        json_set(vouched->checksums, name, json_clone(found));
    return json_same(found, json_get(vouched->checksums, name)) ||
           refuse(err, "the tensor %s %s", name, vouched->complaint);
}

static bool read_vouched(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    Vouched *vouched = (Vouched *)self;
    if (!vouched->source->read(vouched->source, index, first, count, out, err))
        return false;
    if (first == 0) {
        checksum_free(vouched->running);
        vouched->running = checksum_new();
        vouched->index = index;
        vouched->done = 0;
    }
    if (index != vouched->index || first != vouched->done)
        return true;
    checksum_add(vouched->running, out, count * (int64_t)sizeof *out);
    vouched->done += count;
    return vouched->done < tensor_elements(&self->infos[index]) || judge(vouched, self->infos[index].name, err);
}

static void close_vouched(TensorSet *self)
{
    Vouched *vouched = (Vouched *)self;
    tensors_close(vouched->source);
    checksum_free(vouched->running);
    free(vouched->complaint);
    free(vouched);
}

TensorSet *vouched_tensors(TensorSet *source, Json *checksums, const char *complaint)
{
    Vouched *vouched = NEW(Vouched);
    *vouched = (Vouched){
        .set = {.count = source->count, .infos = source->infos, .read = read_vouched, .close = close_vouched},
        .source = source,
        .checksums = checksums,
        .complaint = string_copy(complaint),
        .running = checksum_new(),
    };
    return &vouched->set;
}
