/* A C interface to SentencePiece's segmenter and trainer. Models are passed as encoded ModelProtos. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A result that the caller frees: `count` bytes or ids, or else a message. */
typedef struct {
    void *items;
    int64_t count;
    char problem[256];
} LibraryResult;

typedef struct Segmenter Segmenter;

Segmenter *segmenter_open(const char *model, int64_t length, LibraryResult *result);
void segmenter_close(Segmenter *segmenter);
/* The int32_t ids of the best-scoring pieces. Threads may share a segmenter. */
bool segmenter_split(const Segmenter *segmenter, const char *text, int64_t length, LibraryResult *result);

/* Trains on `lines`, each ended by a newline, with spm_train's options as "key=value key=value". Gives the model's
 * bytes. */
bool sentencepiece_train(const char *options, const char *lines, LibraryResult *result);

#ifdef __cplusplus
}
#endif
