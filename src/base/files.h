/* Paths, and reading files. Anything that must survive a crash is written through base/disk.h instead. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

void auto_close(const int *descriptor);
#define AUTO_CLOSE __attribute__((cleanup(auto_close)))

char *path_join(const char *folder, const char *name);
/* Expands a leading "~/", which shells leave alone after a dotted key. */
char *path_with_home(const char *path);
/* The last part of `path`, and what precedes it ("." if nothing does). Final slashes do not count. */
char *path_name(const char *path);
char *path_parent(const char *path);
/* The way from one folder to another, such as "../a/", or "". Both are as realpath() gives them. */
char *path_between(const char *from, const char *to);

/* Whether it is in Google Cloud Storage, which pawl neither reads nor writes. */
bool is_bucket_path(const char *path);

/* Refuses `path` with the command that copies it into `folder`. */
bool refuse_bucket_path(const char *path, const char *folder, Error *err);

/* Refuses to write to gs://b/run, or any such address, which the system would take for a folder named "gs:". */
bool check_local_destination(const char *path, Error *err);

/* As fnmatch() on each part, where a part that is ** stands for any number of folders, or last for any file below. */
bool glob_matches(const char *pattern, const char *path);

/* These do not follow links, so a dangling link exists. */
bool path_exists(const char *path);
bool is_link(const char *path);

/* These follow links. */
bool is_folder(const char *path);
bool is_file(const char *path);
bool folder_has(const char *folder, const char *name);
int64_t path_size(const char *path); /* or -1 */

/* The names in a folder, without "." and "..", sorted by bytes. */
bool list_folder(const char *path, Strings *names, Error *err);

/* Removes a file, or a folder with all that is in it, without following links. Says whether it is gone. */
bool remove_all(const char *path);

/* Appends a whole file to `contents`; one longer than `limit` bytes is refused. */
bool read_file(const char *path, int64_t limit, Buffer *contents, Error *err);

/* Exactly `count` bytes at `offset`. `path` is for the message. */
bool read_at(int descriptor, const char *path, int64_t offset, void *out, int64_t count, Error *err);

/* Where a writer sends a file's bytes, in order. */
typedef struct {
    bool (*write)(void *context, const void *bytes, int64_t count, Error *err);
    void *context;
} ByteSink;
