#include "data/pipeline/pieces.h"

#include <string.h>

#include "tokenizer/characters.h"

enum {
    USUAL_PIECE = 2 * KIB,
    SHORTEST_PIECE = USUAL_PIECE / 2, /* of a document that is cut at all; a short tail could pass for a duplicate */
    LONGEST_PIECE = 64 * KIB,         /* only text without white space is cut here, within a word */
    LOOKAHEAD = LONGEST_PIECE + USUAL_PIECE,
    LONGEST_MARKER = 32,
};

int64_t character_start(const char *text, int64_t offset)
{
    while ((text[offset] & 0xc0) == 0x80)
        offset--;
    return offset;
}

static bool follows_word(const char *text, int64_t at)
{
    return spaces_before((StringView){text, at}, at) == at;
}

/* The last place for a usual cut before `space`, or 0. */
static int64_t last_cut_before(const char *text, char space)
{
    for (int64_t at = USUAL_PIECE; at >= SHORTEST_PIECE; at--)
        if (text[at] == space && follows_word(text, at))
            return at;
    return 0;
}

static int64_t piece_length(const char *text, int64_t length)
{
    if (length <= USUAL_PIECE + SHORTEST_PIECE)
        return length;
    int64_t cut = memchr(text + SHORTEST_PIECE, '\n', SHORTEST_PIECE + 1) ? last_cut_before(text, '\n') : 0;
    cut = cut ? cut : last_cut_before(text, ' ');
    for (int64_t at = USUAL_PIECE, end = min64(length - SHORTEST_PIECE, LONGEST_PIECE); !cut && at < end; at++)
        if ((text[at] == ' ' || text[at] == '\n') && follows_word(text, at))
            cut = at;
    if (cut || length <= LONGEST_PIECE + SHORTEST_PIECE)
        return cut ? cut : length;
    const char *marker = memchr(text + LONGEST_PIECE - LONGEST_MARKER, '<', LONGEST_MARKER); /* <|endoftext|> */
    return marker ? marker - text : character_start(text, LONGEST_PIECE);
}

/* Adds pieces until no more than `keep` bytes are left, and returns how many it took, or -1. */
static int64_t add_pieces(Cutter *cutter, StringView text, int64_t keep, bool ends_document, int64_t file, Index *index,
                          Error *err)
{
    int64_t taken = 0;
    while (text.length - taken > keep) {
        int64_t length = piece_length(text.bytes + taken, text.length - taken);
        unsigned flags = (cutter->begins_document ? ENTRY_FIRST : 0) |
                         (ends_document && taken + length == text.length ? ENTRY_LAST : 0);
        if (!index_add(index, text.bytes + taken, length, file, cutter->stored_at, flags, err))
            return -1;
        cutter->begins_document = false;
        cutter->stored_at += cutter->stored_at >= 0 ? length : 0;
        taken += length;
    }
    return taken;
}

bool cutter_flush(Cutter *cutter, bool ends_document, int64_t file, Index *index, Error *err)
{
    StringView text = {cutter->text.items, cutter->text.count};
    cutter->text.count = 0;
    return add_pieces(cutter, text, 0, ends_document, file, index, err) >= 0;
}

bool cutter_add(Cutter *cutter, const Record *record, int64_t file, Index *index, Error *err)
{
    Buffer *held = &cutter->text;
    if (held->count == 0) {
        cutter->stored_at = record->stored_at;
        cutter->begins_document = !record->continued;
        if (!record->continues)
            return add_pieces(cutter, (StringView){record->text, record->length}, 0, true, file, index, err) >= 0;
    } else if (record->stored_at != cutter->stored_at + held->count) {
        cutter->stored_at = -1;
    }
    buffer_append(held, record->text, record->length);
    if (!record->continues)
        return cutter_flush(cutter, true, file, index, err);
    int64_t taken = add_pieces(cutter, (StringView){held->items, held->count}, LOOKAHEAD, false, file, index, err);
    if (taken < 0)
        return false;
    memmove(held->items, held->items + taken, held->count - taken);
    held->count -= taken;
    return true;
}
