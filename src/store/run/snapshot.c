#include "store/run/snapshot.h"

#include "base/floats.h"
#include "store/model/adapter.h"
#include "store/model/notices.h"

/* A view that fails at a value that is not finite, so that the check costs no pass of its own over memory. */
typedef struct {
    TensorSet set;
    TensorSet *source;
} FiniteTensors;

bool check_finite(const char *name, const float *values, int64_t count, Error *err)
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
    return carries >> 31 == 0 ||
           failure(err, "%s holds a value that is not finite, and such a state is never saved", name);
}

static bool read_finite(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    TensorSet *source = ((FiniteTensors *)self)->source;
    return source->read(source, index, first, count, out, err) &&
           check_finite(self->infos[index].name, out, count, err);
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
           notices_write(staging, snapshot->notices, err) &&
           (!snapshot->caller_weights || write_finite(staging, CALLER_STEM, snapshot->caller_weights, err));
}

bool checkpoint_write_files(Staging *staging, const Snapshot *snapshot, Error *err)
{
    return checkpoint_write_model(staging, snapshot, err) &&
           write_finite(staging, OPTIMIZER_STEM, snapshot->optimizer, err);
}

static Json *mark_to_json(FileMark mark)
{
    Json *json = json_new_object();
    json_set(json, "bytes", json_new_integer(mark.bytes));
    json_set(json, "tail_xxh3", manifest_new_checksum(mark.tail));
    return json;
}

Json *checkpoint_facts(const Snapshot *snapshot, LogMark log)
{
    Json *facts = json_new_object();
    json_set(facts, "kind", json_new_string("checkpoint"));
    json_set(facts, "step", json_new_integer(snapshot->step));
    json_set(facts, "finished", json_new_bool(snapshot->finished));
    json_set(facts, "held_out_loss", json_new_real(snapshot->held_out_loss));
    json_set(facts, "score", score_to_json(&snapshot->score));
    Json *lines = json_set(facts, "log", mark_to_json(log.lines));
    Json *events = json_set(lines, "events", mark_to_json(log.events.place));
    json_set(events, "file", json_new_integer(log.events.file));
    json_set(facts, "state", json_clone(snapshot->state));
    return facts;
}
