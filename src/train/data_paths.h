/* Finds a stored run's data from any working folder. Paths that are typed now always start from the working folder. */
#pragma once

#include "config/settings.h"
#include "store/checkpoint/checkpoint.h"

/* For train/resolve.c: gives each data key that was inherited from `checkpoint` its settings_folder(). */
void data_paths_locate(Settings *settings, const Checkpoint *checkpoint);

/* What the run folder should remember: see data_folders_text(). */
Json *data_paths_folders(const Settings *settings);
