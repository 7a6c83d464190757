/* Manifests, both as they come and with a correct seal, since no fuzzer would find one. */
#include "base/checksum.h"
#include "store/atomic/manifest.h"

static void parse(const char *text, int64_t length)
{
    AUTO(Json) *manifest = NULL;
    Error err = {0};
    Soundness soundness = manifest_parse(text, length, "manifest", &manifest, &err);
    assert(soundness == SOUND ? manifest != NULL : err.kind == ERROR_INPUT);
    manifest_total_bytes(manifest);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    AUTO_FREE Buffer text = {0};
    buffer_append(&text, bytes, (int64_t)count);
    parse(text.items, text.count);
    buffer_printf(&text, "  \"checksum\": \"%016" PRIx64 "\"\n}\n", checksum_of(text.items, text.count));
    parse(text.items, text.count);
    return 0;
}
