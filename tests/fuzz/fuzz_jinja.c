/* The input is a chat template. Whatever it renders must be cut into ascending replies. */
#include <string.h>

#include "tokenizer/chat_template.h"
#include "tokenizer/models/model.h"

static const char CONVERSATION[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" \u00e9 </s>\"}, {\"role\": \"user\", \"content\": "
    "\"a\\nb\"},"
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": "
    "{\"x\": [1, 2.5, null, true]}}}]}, {\"role\": \"tool\", \"content\": \"3\"}, {\"role\": \"assistant\", "
    "\"content\": \"c\"}], \"tools\": [{\"name\": \"f\"}]}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err;
    static Json *conversation;
    if (!conversation && !json_parse(CONVERSATION, sizeof CONVERSATION - 1, &conversation, NULL, &err))
        abort();
    TokenizerSpec *spec = spec_new();
    bytes_spec(spec);
    json_set(spec->extra_config, CHAT_TEMPLATE, json_new_text((const char *)data, (int64_t)size));
    AUTO(Tokenizer) *tokenizer = tokenizer_build(spec, &err);
    AUTO(ChatTemplate) *chat = chat_template_open(tokenizer, false, &err);
    AUTO_FREE Ids ids = {0}, replies = {0};
    if (!chat || !chat_encode(chat, conversation, 5, &ids, &replies, &err))
        return 0;
    for (int64_t i = 0; i < replies.count; i++)
        if (replies.items[i] > ids.count || (i > 0 && replies.items[i] < replies.items[i - 1]))
            abort();
    return 0;
}
