#include "support/offline_hub.h"

#include "base/checksum.h"
#include "support/test.h"

#define COMMIT "0123456789012345678901234567890123456789"

HubDataset *open_listed_dataset(const char *url, const char *listing, int64_t length, Error *err)
{
    setenv("HF_HUB_OFFLINE", "1", true);
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", true);
    setenv("HF_HUB_CACHE", scratch_path("hub"), true);
    setenv("HF_ASSETS_CACHE", scratch_path("assets"), true);
    for (int recursive = 0; recursive < 2; recursive++) {
        AUTO_FREE char *name = string_format("assets/pawl/listings/datasets--o--n/" COMMIT "-%016" PRIx64 "%s.json",
                                             checksum_of("", 0), recursive ? "-all" : "");
        scratch_file(name, listing, length);
    }
    return hub_dataset_open(url, COMMIT, NULL, err);
}
