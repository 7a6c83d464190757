#include "data/pipeline/chunk.h"

Chunk *chunk_share(Chunk *chunk)
{
    chunk->other_users++;
    return chunk;
}

void chunk_free(Chunk *chunk)
{
    if (chunk->other_users-- > 0)
        return;
    for (int64_t i = 0; i < chunk->answers.count; i++)
        answer_free(&chunk->answers.items[i]);
    raw_pieces_free(&chunk->raw);
    free(chunk->answers.items);
    free(chunk->pairs.items);
    free(chunk->tokens.items);
    free(chunk->error);
    free(chunk);
}

static void end_with_error(Chunk *chunk, DocumentStatus then, const Error *error, int64_t file)
{
    chunk->then = then;
    chunk->error = reallocate(chunk->error, 1, sizeof(Error));
    *chunk->error = *error;
    chunk->file = file;
}

static void add_pair(Chunk *chunk, const Pair *pair, const Answer *answer)
{
    ids_append(&chunk->tokens, pair->source.items, pair->source.count);
    ids_append(&chunk->tokens, pair->target.items, pair->target.count);
    ARRAY_PUSH(&chunk->pairs, (PairLengths){(int32_t)pair->source.count, (int32_t)pair->target.count});
    if (answer)
        ARRAY_PUSH(&chunk->answers, answer_copy(answer));

    ChunkCounts *counts = &chunk->counts;
    counts->unknown += pair->unknown;
    counts->labels += count_labels(&(Batch){.target = pair->target});
    counts->cut_sources += pair->source_cut;
    counts->cut_targets += pair->target_cut;
    counts->targets_with_unknown += pair->target_has_unknown;
    counts->longest.source = max64(counts->longest.source, pair->varies ? INT32_MAX : pair->source.count);
    counts->longest.target = max64(counts->longest.target, pair->varies ? INT32_MAX : pair->target.count);
}

/* Text is only counted here. */
static void add_piece(Chunk *chunk, const Piece *piece)
{
    chunk->counts.documents += piece->last;
    chunk->counts.bytes += piece->bytes;
    if (piece->pair)
        add_pair(chunk, piece->pair, piece->answer);
    else if (piece->ids)
        ids_append(&chunk->tokens, piece->ids, piece->length);
}

Chunk *chunk_read(Documents *documents, bool defers_reading)
{
    Chunk *chunk = NEW(Chunk);
    chunk->raw.defers_reading = defers_reading;
    chunk->start = chunk->end = documents_position(documents);
    for (int64_t read = 0; read < CHUNK_BYTES && chunk->then == DOCUMENT_OK;) {
        Piece piece = {0};
        Error error;
        DocumentStatus found = documents_next_raw(documents, &chunk->raw, &piece, &error);
        read += piece.bytes;
        if (found == DOCUMENT_OK && (piece.pair || piece.ids))
            add_piece(chunk, &piece);
        if (found == DOCUMENT_BAD || found == DOCUMENT_FAILED)
            end_with_error(chunk, found, &error, documents_damaged_file(documents));
        if (found == DOCUMENT_END)
            chunk->then = DOCUMENT_END;
        else
            chunk->end = documents_position(documents);
    }
    chunk->share_read = chunk->then == DOCUMENT_END ? 1 : documents_share_read(documents);
    return chunk;
}

static bool decode_pieces(Chunk *chunk, const PieceFormat *format, Error *err)
{
    const Tokenizer *tokenizer = format->input_spec.tokenizer;
    __attribute__((cleanup(pair_free))) Pair pair = {0};
    const char *bytes = chunk->raw.bytes.items;
    for (int64_t i = 0; i < chunk->raw.pieces.count; i++) {
        const RawPiece *raw = &chunk->raw.pieces.items[i];
        Piece piece;
        if (!raw_piece_decode(raw, bytes, format, &pair, &piece, err) ||
            (piece.text && tokenizer &&
             !tokenizer_encode_part(tokenizer, piece.text, piece.length, format->mode, piece.first, piece.last,
                                    &chunk->tokens, err)))
            return false;
        add_piece(chunk, &piece);
        bytes += (int64_t)raw->before + raw->length + raw->after;
    }
    return true;
}

bool chunk_tokenise(Chunk *chunk, const PieceFormat *format)
{
    Error error;
    bool decoded = decode_pieces(chunk, format, &error);
    if (!decoded)
        end_with_error(chunk, DOCUMENT_FAILED, &error, -1);
    raw_pieces_free(&chunk->raw);
    chunk->counts.tokens = chunk->tokens.count;
    if (!format->are_pairs && format->input_spec.tokenizer)
        chunk->counts.unknown = count_unknown(&chunk->tokens, tokenizer_vocabulary(format->input_spec.tokenizer));
    return decoded;
}
