/* TensorFlow's record files. Each record is
 *
 *     | N: 8 bytes | checksum of those: 4 | N bytes of payload | checksum of those: 4 |
 *
 * little-endian, where a checksum is the CRC-32C, rotated and offset. In data, the payload is a tf.train.Example. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

enum { TFRECORD_HEADER = 12, TFRECORD_FOOTER = 4 };

uint32_t tfrecord_checksum(const void *bytes, int64_t count);

/* The length that TFRECORD_HEADER bytes announce, or -1 if they are not a valid header. */
int64_t tfrecord_payload_length(const char *header);

/* Whether the footer that follows `length` bytes of payload agrees with them. */
bool tfrecord_payload_is_sound(const char *payload, int64_t length);

/* Appends the integers of the example's feature `name`. Error messages do not name the file. */
bool tfrecord_example_ids(const char *payload, int64_t length, const char *name, Ids *ids, Error *err);

/* TensorBoard's event files are TFRecords of tensorflow.Event. Times are seconds since 1970. */

/* Writes the file's version and a SessionLog.START, after which TensorBoard drops what it has seen of `first_step` and
 * later. */
void tfevents_open_file(Buffer *file, double time, int64_t first_step);

/* Gathers the scalars of one step, for the call below. */
void tfevents_add_scalar(Buffer *scalars, const char *tag, float value);
void tfevents_add_step(Buffer *file, double time, int64_t step, const Buffer *scalars);
