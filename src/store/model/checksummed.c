#include "store/model/checksummed.h"

#include "base/checksum.h"
#include "store/atomic/manifest.h"

typedef struct {
    TensorSet set;
    TensorSet *source;
    Json *checksums;
    char *mismatch_message;
    /* The tensor being read: */
    Checksum *running;
    int index;
    int64_t done;
} Checksummed;

static bool verify(Checksummed *checksummed, const char *name, Error *err)
{
    AUTO(Json) *found = manifest_new_checksum(checksum_value(checksummed->running));
    if (!json_has(checksummed->checksums, name))
        json_set(checksummed->checksums, name, json_clone(found));
    return json_same(found, json_get(checksummed->checksums, name)) ||
           refuse(err, "the tensor %s %s", name, checksummed->mismatch_message);
}

static bool read_checksummed(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    Checksummed *checksummed = (Checksummed *)self;
    if (!checksummed->source->read(checksummed->source, index, first, count, out, err))
        return false;
    if (first == 0) {
        checksum_free(checksummed->running);
        checksummed->running = checksum_new();
        checksummed->index = index;
        checksummed->done = 0;
    }
    if (index != checksummed->index || first != checksummed->done)
        return true;
    checksum_add(checksummed->running, out, count * (int64_t)sizeof *out);
    checksummed->done += count;
    return checksummed->done < tensor_elements(&self->infos[index]) ||
           verify(checksummed, self->infos[index].name, err);
}

static void close_checksummed(TensorSet *self)
{
    Checksummed *checksummed = (Checksummed *)self;
    tensors_close(checksummed->source);
    checksum_free(checksummed->running);
    free(checksummed->mismatch_message);
    free(checksummed);
}

TensorSet *checksummed_tensors(TensorSet *source, Json *checksums, const char *mismatch_message)
{
    Checksummed *checksummed = NEW(Checksummed);
    *checksummed = (Checksummed){
        .set = {.count = source->count, .infos = source->infos, .read = read_checksummed, .close = close_checksummed},
        .source = source,
        .checksums = checksums,
        .mismatch_message = string_copy(mismatch_message),
        .running = checksum_new(),
    };
    return &checksummed->set;
}
