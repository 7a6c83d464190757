/* A sliding window on the text of a data file. A reader looks as far ahead as one record needs, then takes it. */
#pragma once

#include <iconv.h>

#include "base/words.h"
#include "formats/compression.h"
#include "formats/xlsx/xlsx.h"

enum {
    RECORD_LIMIT = 64 * MIB, /* the window stops growing here */
    SAMPLE_SIZE = MIB,       /* how much of a file decides the way it is read */
};

/* Follows any advice to set data.encoding. */
#define ENCODING_IS_GLOBAL                                                                                         \
    "data.encoding applies to every file, so if their encodings differ, convert the odd ones with iconv or leave " \
    "them out"

typedef struct {
    const char *bytes; /* what has been read and not yet taken; a NUL follows. Moves when the window grows */
    int64_t count;
    int64_t offset, line; /* of bytes[0]; the line is 0 once a jump has lost count */
    int64_t extent;       /* the offset of the end, estimated if the file is compressed or converted */
    char newline;         /* '\n', or '\r' in a file that has only those */
    bool ended;           /* the file has no more to give */
    Error damage;         /* why, if it ended too soon */

    const char *name;   /* for messages */
    Unpacker *unpacker; /* NULL for a sheet */
    SheetReader *sheet; /* of a workbook, which is seen as CSV; or NULL */
    Buffer storage;

    const char *encoding; /* NULL for UTF-8 */
    iconv_t converter;
    Buffer unconverted;
    int64_t raw_bytes; /* read for conversion so far */
    int64_t utf8_lead; /* among those, multi-byte UTF-8 characters minus bytes that UTF-8 does not allow */
} Window;

/* Starts after any byte order mark, with at least SAMPLE_SIZE bytes in view if the file has them. */
bool window_open(Window *window, const char *path, Error *err);
/* The same for a file that messages call `name`, converted from `encoding` unless that is NULL. Both are borrowed. */
bool window_open_as(Window *window, const char *path, const char *name, const char *encoding, Error *err);
void window_close(Window *window);

/* Reads on. False if the file has ended or the window is already past RECORD_LIMIT. */
bool window_grow(Window *window);

/* Whether the window holds all the rest of a sound file. */
bool window_complete(const Window *window);

/* For a window that cannot grow and is not complete: gives the damage, or says that `what` is too long. */
bool window_explain(const Window *window, const char *what, Error *err);

/* Takes `count` bytes, which stay readable until the window grows. */
void window_take(Window *window, int64_t count);

/* Whether the window's bytes and offsets are those of the stored file. */
bool window_is_verbatim(const Window *window);

/* If the window is verbatim and `offset` is beyond the view, moves there, or to the end, without reading. */
void window_jump(Window *window, int64_t offset);

/* "line 12", or "byte 3456" if `line` is 0. */
Phrase line_or_byte(int64_t line, int64_t offset);
/* The same for a byte in view. */
Phrase window_where(const Window *window, const char *at);

bool window_seek(Window *window, int64_t offset, int64_t line, Error *err);

/* A line without its ending, and without the byte order mark that joining files leaves at the start of one. */
typedef struct {
    const char *text;
    int64_t length;
    int64_t end; /* where the next line starts in the window; the same as this one's start at the end of the file */
} Line;

/* Looks at the line that starts `from` bytes into the window. */
bool window_line(Window *window, int64_t from, Line *line, Error *err);
