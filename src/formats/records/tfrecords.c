/* TFRecords of token ids. The window's line counts records. */
#include "base/words.h"
#include "formats/records/reader.h"
#include "formats/tfrecord.h"

typedef struct {
    int64_t judged; /* the records up to this one are known to be in a whole batch, or known not to be */
    bool dropping;
} State;

typedef enum { FRAME_WHOLE, FRAME_NONE, FRAME_BAD_HEADER, FRAME_CUT } Frame;

static bool window_reaches(Window *window, int64_t count)
{
    while (window->count < count && window_grow(window))
        continue;
    return window->count >= count;
}

/* Brings the record that starts `*end` bytes into the window into view, and moves `*end` past it. */
static Frame look_at_frame(Window *window, int64_t *end)
{
    if (!window_reaches(window, *end + TFRECORD_HEADER))
        return window->count == *end && window_complete(window) ? FRAME_NONE : FRAME_CUT;
    int64_t length = tfrecord_payload_length(window->bytes + *end);
    if (length < 0)
        return FRAME_BAD_HEADER;
    *end += TFRECORD_HEADER + length + TFRECORD_FOOTER;
    return window_reaches(window, *end) ? FRAME_WHOLE : FRAME_CUT;
}

/* Damage is left to be reported when it is reached. */
static bool judge_batch(RecordReader *reader, State *state, Error *err)
{
    Window *window = &reader->window;
    state->judged = round_up(window->line, reader->whole_batches);
    Frame frame = FRAME_WHOLE;
    for (int64_t record = window->line, end = 0; record <= state->judged && frame == FRAME_WHOLE; record++)
        frame = look_at_frame(window, &end);
    state->dropping = frame == FRAME_NONE;
    return frame != FRAME_CUT || window->ended ||
           refuse(err, "%s, record %" PRId64 ": a batch of %" PRId64 " from here is longer than %s, the limit",
                  reader->name, window->line, reader->whole_batches, human_bytes(RECORD_LIMIT).text);
}

static RecordStatus found_fault(const RecordReader *reader, RecordStatus status, Error *err)
{
    error_prepend(err, "%s, record %" PRId64, reader->name, reader->line);
    return status;
}

static RecordStatus next_tfrecord(RecordReader *reader, Error *err)
{
    Window *window = &reader->window;
    State *state = reader->state;
    reader->line = window->line;
    if (reader->line > state->judged && !judge_batch(reader, state, err))
        return RECORD_BROKEN;
    int64_t end = 0;
    Frame frame = look_at_frame(window, &end);
    if (frame == FRAME_NONE)
        return RECORD_END;
    if (frame == FRAME_CUT && window->damage.kind != ERROR_NONE) {
        *err = window->damage;
        return RECORD_BROKEN;
    }
    if (frame != FRAME_WHOLE) {
        refuse(err, frame == FRAME_CUT ? "the file is cut short within it" : "the checksum of its length is wrong");
        return found_fault(reader, RECORD_BROKEN, err);
    }

    const char *payload = window->bytes + TFRECORD_HEADER;
    int64_t length = end - TFRECORD_HEADER - TFRECORD_FOOTER;
    window_take(window, end);
    window->line = reader->line + 1;
    bool sound = tfrecord_payload_is_sound(payload, length) || refuse(err, "its checksum is wrong");
    if (sound && (state->dropping || tfrecord_example_ids(payload, length, reader->text_column, &reader->ids, err)))
        return RECORD_OK;
    return found_fault(reader, RECORD_BAD, err);
}

static bool open_tfrecords(RecordReader *reader, Error *err)
{
    reader->state = NEW(State);
    return reader->gives_ids ||
           refuse(err, "%s is a TFRecord file, which only task=lm reads, and not in one source with text",
                  reader->name);
}

const RecordFormat tfrecord_format = {.open = open_tfrecords, .next = next_tfrecord};
