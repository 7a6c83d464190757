/* tensorboard/: an event file for each start of the run, named by its number and the step that it continued from.
 *
 * A TensorBoard that is watching never goes back in a file, and stalls if the file vanishes. So a start opens a new
 * file, which first tells it to forget the steps that will be taken again; and files that held only such steps are
 * emptied, not removed. */
#pragma once

#include "store/checkpoint/checkpoint.h"

/* False for a mark before all files. */
bool event_mark_is_valid(const char *run, EventMark mark);

/* Durably removes the events that follow `mark`. */
bool events_truncate(Disk *disk, const char *run, EventMark mark, Error *err);

/* The same, and opens the next file, whose number it gives, for the steps after `step`. */
MarkedFile *events_begin(Disk *disk, const char *run, EventMark mark, int64_t step, int64_t *number, Error *err);

/* Appends what a file starts with, if it replaces the steps from `first_step` on. */
void events_opening(Buffer *events, int64_t first_step);

/* Appends the figures of a line of metrics.jsonl, as "train/loss" and so on. */
void events_of_record(Buffer *events, const Json *record);

/* The steps after which the run was continued, in order, less those that it has since gone back behind. */
typedef ARRAY(int64_t) Steps;
Steps events_restarts(const char *run);
