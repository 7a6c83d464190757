/* A data set that the hub's cache has listed before, so that addresses and listings are read with no network. */
#pragma once

#include "remote/dataset.h"

/* Opens `url` offline. `listing` is what the cache holds for the top folder of hf://datasets/o/n. */
HubDataset *open_listed_dataset(const char *url, const char *listing, int64_t length, Error *err);
