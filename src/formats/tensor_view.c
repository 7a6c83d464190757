#include "formats/tensor_view.h"

#include "base/memory.h"

typedef struct {
    TensorSet *source;
    int index;
} Pick;

typedef struct {
    TensorSet tensors;
    ARRAY(TensorInfo) infos;
    ARRAY(Pick) picks;
    ARRAY(TensorSet *) owned;
    Strings names;
} View;

static bool view_read(TensorSet *self, int index, int64_t first, int64_t count, float *out, Error *err)
{
    Pick pick = ((View *)self)->picks.items[index];
    return pick.source->read(pick.source, pick.index, first, count, out, err);
}

static void view_close(TensorSet *self)
{
    View *view = (View *)self;
    for (int64_t i = 0; i < view->owned.count; i++)
        tensors_close(view->owned.items[i]);
    strings_free(&view->names);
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
    ARRAY_PUSH(&self->picks, (Pick){source, index});
    view->infos = self->infos.items;
    view->count++;
}

void tensor_view_own(TensorSet *view, TensorSet *source)
{
    View *self = as_view(view);
    ARRAY_PUSH(&self->owned, source);
}
