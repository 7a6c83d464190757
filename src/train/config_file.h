/* A run's config.yaml. Its first line has a checksum of the rest, by which a later start knows whether it was edited.
 */
#pragma once

#include "train/resume.h"

char *config_file_text(const Settings *settings, const Resume *resume);

/* Gives `settings` what the user has changed in out/config.yaml, as if it had been typed. Refuses what cannot
 * be obeyed, since starting the run writes the file anew. */
bool config_file_adopt_edits(Settings *settings, Resume *resume, Error *err);
