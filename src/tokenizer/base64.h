/* Base64, in which tokenizer.json holds a character map. */
#pragma once

#include "tokenizer/characters.h"

void base64_encode(StringView bytes, Buffer *text);
bool base64_decode(const char *text, Buffer *bytes);
