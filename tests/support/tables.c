#include "support/tables.h"

Tokenizer *letter_tokenizer(void)
{
    AUTO_FREE Buffer pieces = {0};
    buffer_printf(&pieces, "[PAD]\n[EMPTY]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n");
    for (const char *letter = "abcdefghijklmnopqrstuvwxyz0123456789"; *letter; letter++)
        buffer_printf(&pieces, "%c\n##%c\n", *letter, *letter);
    Error err;
    Tokenizer *tokenizer = tokenizer_load(scratch_text("letters/vocab.txt", pieces.items), &err);
    assert_ok(tokenizer, err);
    return tokenizer;
}
