#include "tokenizer/broadcast.h"

#include "tokenizer/spec.h"

Tokenizer *tokenizer_broadcast(const Tokenizer *tokenizer, Mesh *mesh)
{
    AUTO(TokenizerSpec) *received = spec_new();
    TokenizerSpec own = tokenizer ? *tokenizer_spec(tokenizer) : (TokenizerSpec){0};
    TokenizerSpec *spec = tokenizer ? &own : received;
    BROADCAST(mesh, spec->kind);
    BROADCAST(mesh, spec->pieces);
    BROADCAST(mesh, spec->roles);
    BROADCAST(mesh, spec->first);
    BROADCAST(mesh, spec->last);
    BROADCAST(mesh, spec->bpe);
    BROADCAST(mesh, spec->wordpiece);
    BROADCAST_ARRAY(mesh, &spec->tokens);
    BROADCAST_ARRAY(mesh, &spec->merges);
    Buffer character_map = spec->unigram.character_map;
    BROADCAST_ARRAY(mesh, &character_map);
    BROADCAST(mesh, spec->unigram);
    spec->unigram.character_map = character_map;

    StringMap texts = {spec->texts.texts, .ends = spec->texts.ends};
    BROADCAST_ARRAY(mesh, &texts.texts);
    BROADCAST_ARRAY(mesh, &texts.ends);
    AUTO(Json) *extra_config = mesh_broadcast_json(mesh, spec->extra_config);
    if (tokenizer)
        return NULL;
    json_free(spec->extra_config);
    spec->extra_config = TAKE(extra_config);
    for (int32_t id = 0; id < texts.ends.count; id++)
        string_map_add(&spec->texts, string_map_text(&texts, id));
    string_map_free(&texts);
    return tokenizer_build(TAKE(received), &(Error){0});
}
