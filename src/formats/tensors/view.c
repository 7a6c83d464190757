#include "formats/tensors/view.h"

#include "base/memory.h"

typedef struct {
    TensorSet *source;
    int index;
    bool transposed;
} Pick;

typedef struct {
    TensorSet tensors;
    ARRAY(TensorInfo) infos;
    ARRAY(Pick) picks;
    ARRAY(TensorSet *) owned;
    Strings names;
    float *held; /* the source of transposed tensor `held_index` */
    int held_index;
} View;

static bool hold(View *view, int index, Error *err)
{
    if (view->held && view->held_index == index)
        return true;
    Pick pick = view->picks.items[index];
    const TensorInfo *info = &view->infos.items[index];
    free(TAKE(view->held));
    AUTO_FREE float *held = malloc((tensor_elements(info) + 1) * sizeof *held);
    if (!held)
        return failure(err, "there is not enough memory to transpose the tensor %s", info->name);
    if (!pick.source->read(pick.source, pick.index, 0, tensor_elements(info), held, err))
        return false;
    view->held = TAKE(held);
    view->held_index = index;
    return true;
}

static bool read_transposed(View *view, int index, int64_t first, int64_t count, float *out, Error *err)
{
    if (!hold(view, index, err))
        return false;
    int64_t rows = view->infos.items[index].shape[0], columns = view->infos.items[index].shape[1];
    for (int64_t done = 0; done < count;) {
        int64_t row = (first + done) / columns;
        for (int64_t column = (first + done) % columns; column < columns && done < count; column++)
            out[done++] = view->held[column * rows + row];
    }
    if (first + count == rows * columns)
        free(TAKE(view->held));
    return true;
}

static bool view_read(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    Pick pick = ((View *)self)->picks.items[index];
    if (pick.transposed)
        return read_transposed((View *)self, index, first, count, out, err);
    return pick.source->read(pick.source, pick.index, first, count, out, err);
}

static void view_close(TensorSet *self)
{
    View *view = (View *)self;
    for (int64_t i = 0; i < view->owned.count; i++)
        tensors_close(view->owned.items[i]);
    strings_free(&view->names);
    free(view->held);
    free(view->infos.items);
    free(view->picks.items);
    free(view->owned.items);
    free(view);
}

TensorSet *tensor_view_new(void)
{
    View *view = NEW(View);
    view->tensors = (TensorSet){.read = view_read, .close = view_close};
    return &view->tensors;
}

static View *as_view(TensorSet *tensors)
{
    assert(tensors->read == view_read);
    return (View *)tensors;
}

void tensor_view_add(TensorSet *view, const char *name, TensorSet *source, int index)
{
    View *self = as_view(view);
    char *copy = string_copy(name);
    TensorInfo info = source->infos[index];
    info.name = copy;
    ARRAY_PUSH(&self->names, copy);
    ARRAY_PUSH(&self->infos, info);
    ARRAY_PUSH(&self->picks, (Pick){source, index, false});
    view->infos = self->infos.items;
    view->count++;
}

void tensor_view_add_transposed(TensorSet *view, const char *name, TensorSet *source, int index)
{
    assert(source->infos[index].rank == 2);
    tensor_view_add(view, name, source, index);
    View *self = as_view(view);
    self->picks.items[view->count - 1].transposed = true;
    self->infos.items[view->count - 1].shape[0] = source->infos[index].shape[1];
    self->infos.items[view->count - 1].shape[1] = source->infos[index].shape[0];
}

void tensor_view_own(TensorSet *view, TensorSet *source)
{
    View *self = as_view(view);
    ARRAY_PUSH(&self->owned, source);
}

TensorSet *tensor_origin(TensorSet *tensors, int *index)
{
    while (tensors->read == view_read && !as_view(tensors)->picks.items[*index].transposed) {
        Pick pick = as_view(tensors)->picks.items[*index];
        tensors = pick.source;
        *index = pick.index;
    }
    return tensors;
}
