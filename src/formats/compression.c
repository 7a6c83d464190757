/* The only file that includes zlib, libzstd, liblzma and libbz2. Each decoder takes any number of members or frames in
 * a row, as `cat a.gz b.gz` makes, and checks their checksums. */
#include "formats/compression.h"

#include <bzlib.h>
#include <fcntl.h>
#include <lzma.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/files.h"
#include "base/words.h"
#include "formats/tfrecord.h"

enum {
    STORED_BLOCK = 64 * KIB,
    UNPACKED_BLOCK = 256 * KIB,
    HISTORY_LOG = 31, /* log2 of the largest window: `zstd --long=31` is common for text dumps */
};

typedef struct {
    uint8_t *next;
    size_t left;
} Bytes;

typedef struct {
    const char *name;
    void (*start)(Unpacker *self);
    /* Moves bytes from `stored` to `out`, and keeps `whole` up to date. Returns what is wrong, or NULL. */
    const char *(*decode)(Unpacker *self, Bytes *out);
    void (*finish)(Unpacker *self);
} Codec;

struct Unpacker {
    const char *name;
    int descriptor;
    int64_t size, read, unpacked;
    const Codec *codec; /* NULL if the file is not compressed */
    bool whole;         /* the file could properly end here */
    double ratio;       /* unpacked bytes per stored byte, when the decoder was last drained; or 0 */
    Bytes stored;
    union {
        z_stream gzip;
        ZSTD_DCtx *zstd;
        lzma_stream xz;
        bz_stream bzip2;
    };
    uint8_t block[STORED_BLOCK];
};

static void bytes_advance(Bytes *span, size_t count)
{
    span->next += count;
    span->left -= count;
}

static void gzip_start(Unpacker *self)
{
    if (inflateInit2(&self->gzip, 32 + MAX_WBITS) != Z_OK) /* 32 takes zlib's wrapper too */
        out_of_memory();
}

static const char *gzip_decode(Unpacker *self, Bytes *out)
{
    z_stream *gzip = &self->gzip;
    if (self->whole) {
        while (self->stored.left > 0 && *self->stored.next == 0) /* padding, which gzip itself allows */
            bytes_advance(&self->stored, 1);
        if (self->stored.left == 0)
            return NULL;
        inflateReset(gzip);
    }
    gzip->next_in = self->stored.next;
    gzip->avail_in = self->stored.left;
    gzip->next_out = out->next;
    gzip->avail_out = out->left;
    int status = inflate(gzip, Z_NO_FLUSH);
    self->stored = (Bytes){gzip->next_in, gzip->avail_in};
    *out = (Bytes){gzip->next_out, gzip->avail_out};
    if (status == Z_MEM_ERROR) /* which must not pass for damage, since that may be skipped */
        out_of_memory();
    self->whole = status == Z_STREAM_END;
    if (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR)
        return NULL;
    return gzip->msg ? gzip->msg : zError(status);
}

static void gzip_finish(Unpacker *self)
{
    inflateEnd(&self->gzip);
}

static void zstd_start(Unpacker *self)
{
    self->zstd = ZSTD_createDCtx();
    if (!self->zstd)
        out_of_memory();
    ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax, HISTORY_LOG);
}

static const char *zstd_decode(Unpacker *self, Bytes *out)
{
    ZSTD_inBuffer from = {self->stored.next, self->stored.left, 0};
    ZSTD_outBuffer to = {out->next, out->left, 0};
    size_t status = ZSTD_decompressStream(self->zstd, &to, &from);
    bytes_advance(&self->stored, from.pos);
    bytes_advance(out, to.pos);
    self->whole = status == 0;
    if (ZSTD_getErrorCode(status) == ZSTD_error_memory_allocation)
        out_of_memory();
    return ZSTD_isError(status) ? ZSTD_getErrorName(status) : NULL;
}

static void zstd_finish(Unpacker *self)
{
    ZSTD_freeDCtx(self->zstd);
}

static void xz_start(Unpacker *self)
{
    if (lzma_stream_decoder(&self->xz, (uint64_t)1 << HISTORY_LOG, LZMA_CONCATENATED) != LZMA_OK)
        out_of_memory();
}

static const char *xz_decode(Unpacker *self, Bytes *out)
{
    lzma_stream *xz = &self->xz;
    xz->next_in = self->stored.next;
    xz->avail_in = self->stored.left;
    xz->next_out = out->next;
    xz->avail_out = out->left;
    lzma_ret status = lzma_code(xz, self->read == self->size ? LZMA_FINISH : LZMA_RUN);
    bytes_advance(&self->stored, self->stored.left - xz->avail_in);
    bytes_advance(out, out->left - xz->avail_out);
    if (status == LZMA_MEM_ERROR)
        out_of_memory();
    self->whole = status == LZMA_STREAM_END;
    if (status == LZMA_OK || status == LZMA_STREAM_END || status == LZMA_BUF_ERROR)
        return NULL;
    return status == LZMA_MEMLIMIT_ERROR ? "it asks for too much memory" : "corrupt data";
}

static void xz_finish(Unpacker *self)
{
    lzma_end(&self->xz);
}

static void bzip2_start(Unpacker *self)
{
    self->bzip2 = (bz_stream){0};
    if (BZ2_bzDecompressInit(&self->bzip2, 0, 0) != BZ_OK)
        out_of_memory();
}

static void bzip2_finish(Unpacker *self)
{
    BZ2_bzDecompressEnd(&self->bzip2);
}

static const char *bzip2_decode(Unpacker *self, Bytes *out)
{
    enum { STEP = 4 * KIB }; /* output comes a whole block at a time, so small steps keep `ratio` accurate */
    bz_stream *bzip2 = &self->bzip2;
    if (self->whole) {
        bzip2_finish(self);
        bzip2_start(self);
    }
    size_t offered = min64(self->stored.left, STEP);
    bzip2->next_in = (char *)self->stored.next;
    bzip2->avail_in = offered;
    bzip2->next_out = (char *)out->next;
    bzip2->avail_out = out->left;
    int status = BZ2_bzDecompress(bzip2);
    bytes_advance(&self->stored, offered - bzip2->avail_in);
    bytes_advance(out, out->left - bzip2->avail_out);
    if (status == BZ_MEM_ERROR)
        out_of_memory();
    self->whole = status == BZ_STREAM_END;
    return status == BZ_OK || status == BZ_STREAM_END ? NULL : "corrupt data";
}

/* "BZh9" could be text, so the start of the first block's mark, or of the end's, must follow. */
static bool is_bzip2(const uint8_t *head)
{
    return memcmp(head, "BZh", 3) == 0 && (memcmp(head + 4, "1AY", 3) == 0 || memcmp(head + 4, "\x17\x72\x45", 3) == 0);
}

static const Codec *codec_of(const uint8_t *head)
{
    static const Codec gzip = {"gzip", gzip_start, gzip_decode, gzip_finish};
    static const Codec zstd = {"zstd", zstd_start, zstd_decode, zstd_finish};
    static const Codec xz = {"xz", xz_start, xz_decode, xz_finish};
    static const Codec zlib = {"zlib", gzip_start, gzip_decode, gzip_finish};
    static const Codec bzip2 = {"bzip2", bzip2_start, bzip2_decode, bzip2_finish};
    if (tfrecord_payload_length((const char *)head) >= 0) /* its length may look like any magic number */
        return NULL;
    if (memcmp(head, "\x1f\x8b", 2) == 0)
        return &gzip;
    if (memcmp(head, "\x78\x9c", 2) == 0) /* at its default level, as TensorFlow writes it; others may be text */
        return &zlib;
    if (is_bzip2(head))
        return &bzip2;
    bool skippable_frame = head[0] >> 4 == 5 && memcmp(head + 1, "\x2a\x4d\x18", 3) == 0; /* pzstd starts with one */
    if (memcmp(head, "\x28\xb5\x2f\xfd", 4) == 0 || skippable_frame)
        return &zstd;
    return memcmp(head, "\xfd\x37zXZ", 5) == 0 ? &xz : NULL;
}

static bool open_stored(Unpacker *self, const char *path, Error *err)
{
    struct stat status;
    self->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a named pipe would wait for a writer */
    if (self->descriptor < 0 || fstat(self->descriptor, &status) != 0)
        return refuse_errno(err, "cannot open %s", self->name);
    if (!S_ISREG(status.st_mode))
        return refuse(err, "%s is not an ordinary file, and data must be read more than once", self->name);
    self->size = status.st_size;
    uint8_t head[TFRECORD_HEADER] = {0};
    if (!read_at(self->descriptor, self->name, 0, head, min64(self->size, sizeof head), err))
        return false;
    self->codec = codec_of(head);
    if (self->codec)
        self->codec->start(self);
    return true;
}

Unpacker *unpack_open(const char *path, const char *name, Error *err)
{
    AUTO(Unpacker) *self = NEW(Unpacker);
    self->name = name;
    return open_stored(self, path, err) ? TAKE(self) : NULL;
}

void unpack_close(Unpacker *self)
{
    if (!self)
        return;
    if (self->codec)
        self->codec->finish(self);
    auto_close(&self->descriptor);
    free(self);
}

/* Fills the start of `into`, and moves it past what was read. */
static bool read_stored(Unpacker *self, Bytes *into, Error *err)
{
    int64_t count = min64(into->left, self->size - self->read);
    if (!read_at(self->descriptor, self->name, self->read, into->next, count, err))
        return false;
    self->read += count;
    bytes_advance(into, count);
    return true;
}

static bool decode(Unpacker *self, Bytes *out, Error *err)
{
    while (out->left > 0) {
        if (self->stored.left == 0) {
            Bytes room = {self->block, STORED_BLOCK};
            if (!read_stored(self, &room, err))
                return false;
            self->stored = (Bytes){self->block, STORED_BLOCK - room.left};
        }
        bool drained = self->stored.left == 0;
        if (drained && self->whole)
            return true;
        size_t room = out->left;
        const char *problem = self->codec->decode(self, out);
        if (out->left > 0 && out->left < room)
            self->ratio = (double)(self->unpacked + UNPACKED_BLOCK - out->left) / (self->read - self->stored.left);
        if (problem)
            return refuse(err, "%s is a damaged %s file (%s)", self->name, self->codec->name, problem);
        if (drained && !self->whole && out->left == room)
            return refuse(err, "%s is cut short: its %s data is truncated after %s", self->name, self->codec->name,
                          human_bytes(self->size).text);
    }
    return true;
}

bool unpack_block(Unpacker *self, Buffer *out, Error *err)
{
    ARRAY_RESERVE(out, UNPACKED_BLOCK + 1);
    Bytes room = {(uint8_t *)out->items + out->count, UNPACKED_BLOCK};
    bool sound = self->codec ? decode(self, &room, err) : read_stored(self, &room, err);
    self->unpacked += UNPACKED_BLOCK - room.left;
    out->count += UNPACKED_BLOCK - room.left;
    out->items[out->count] = '\0';
    return sound;
}

bool unpack_is_compressed(const Unpacker *self)
{
    return self->codec != NULL;
}

bool unpack_is_bzip2(const Unpacker *self)
{
    return self->codec && self->codec->start == bzip2_start;
}

int64_t unpack_jump(Unpacker *self, int64_t offset)
{
    assert(!self->codec);
    return self->read = self->unpacked = min64(offset, self->size);
}

int64_t unpack_estimate(const Unpacker *self, int64_t so_far)
{
    if (self->unpacked == 0)
        return 0;
    double ratio = self->ratio > 0 ? self->ratio : (double)self->unpacked / (self->read - self->stored.left);
    return max64(so_far, (int64_t)(self->size * ratio * ((double)so_far / self->unpacked)));
}

int64_t unpacked_name_length(const char *name)
{
    static const char *const suffixes[] = {".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2", ".bzip2"};
    const char *suffix = strrchr(name, '.');
    for (size_t i = 0; suffix && i < COUNT_OF(suffixes); i++)
        if (strcasecmp(suffix, suffixes[i]) == 0)
            return suffix - name;
    return strlen(name);
}
