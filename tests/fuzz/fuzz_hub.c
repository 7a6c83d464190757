/* An hf:// address on the first line, and the hub's listing after it. No name that passes may leave its folder. */
#include "base/words.h"
#include "support/offline_hub.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    AUTO_FREE Buffer text = {0};
    buffer_append(&text, bytes, (int64_t)count);
    int length = (int)strcspn(text.items, "\n");
    AUTO_FREE char *url = string_format("%.*s", length, text.items);
    Error err = {0};
    AUTO(HubDataset) *dataset = open_listed_dataset(url, text.items + length, text.count - length, &err);
    assert(dataset ? dataset->files.count > 0 : err.kind == ERROR_INPUT);
    for (int64_t i = 0; dataset && i < dataset->files.count; i++) {
        const HubFile *file = &dataset->files.items[i];
        AUTO_FREE char *parts = string_format("/%s/", file->path);
        assert(!strstr(parts, "//") && !strstr(parts, "/../") && file->size >= 0);
    }
    return 0;
}
