#include "data/sources/listing/found_files.h"

#include <ctype.h>
#include <fcntl.h>

#include "base/files.h"
#include "base/platform.h"
#include "base/shortage.h"
#include "base/utf8.h"
#include "data/sources/archive.h"
#include "formats/compression.h"
#include "formats/records/records.h"
#include "formats/tfrecord.h"

enum { HEAD_BYTES = 4 * KIB };

const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

Phrase suffix_of(const char *path)
{
    const char *name = base_name(path), *end = name + unpacked_name_length(name), *dot = memrchr(name, '.', end - name);
    Phrase suffix = {""};
    /* What follows the dot in "St. Louis" or news.en-00001-of-00100 is no suffix. */
    for (int i = 0; dot && dot + i < end; i++) {
        if (i > 12 || (i > 0 && ((uint8_t)dot[i] >= 0x80 || !isalnum((uint8_t)dot[i]))))
            return (Phrase){""};
        suffix.text[i] = (char)tolower((uint8_t)dot[i]);
    }
    return suffix;
}

bool has_suffix_among(const char *path, const char *suffixes)
{
    Phrase suffix = suffix_of(path);
    return word_is_among(suffix.text, strlen(suffix.text), suffixes);
}

bool is_media_name(const char *path)
{
    return has_suffix_among(path, ".png .jpg .jpeg .gif .bmp .tif .tiff .webp .ico .heic .avif .psd .ppm .pgm .eps "
                                  ".wav .mp3 .flac .ogg .opus .m4a .mp4 .mov .avi .mkv .webm .ttf .otf .woff .woff2 "
                                  ".safetensors .ckpt .pth .onnx .gguf .h5 .pyc .obj .dylib .dll .exe .class .jar");
}

static Paperwork paperwork_by_name(const char *name, FileType type)
{
    if (word_is_among(name, strlen(name),
                      "dataset_info.json dataset_infos.json dataset_dict.json state.json sample_submission.csv "
                      "_SUCCESS Thumbs.db desktop.ini"))
        return SURELY_PAPERWORK;
    size_t capitals = strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"), stem = strcspn(name, ".");
    if (type == FILE_TABLE || type == FILE_ARCHIVE || (type == FILE_CODE && capitals < stem))
        return NOT_PAPERWORK;
    bool has_qualifier = name[capitals] == '-' || name[capitals] == '_'; /* LICENSE-MIT.txt */
    if (word_is_among(name, has_qualifier ? capitals : stem,
                      "readme license licence licenses changelog checksums md5sums sha1sums sha256sums"))
        return capitals == stem ? SURELY_PAPERWORK : LIKELY_PAPERWORK;
    return capitals == stem && word_is_among(name, stem, "copying notice citation") ? SURELY_PAPERWORK : NOT_PAPERWORK;
}

static FileType type_by_name(const char *name)
{
    if (is_archive_name(name))
        return FILE_ARCHIVE;
    if (is_media_name(name) || has_suffix_among(name, ".svg"))
        return FILE_MEDIA;
    if (has_suffix_among(name, ".pdf .doc .docx .odt .rtf .epub .xls .xlsx .xlsm .ods .ppt .pptx .7z .rar .lz4 .arrow"))
        return FILE_DOCUMENT;
    if (has_suffix_among(name,
                         ".yaml .yml .toml .ini .cfg .conf .lock .log .md5 .sha1 .sha256 .crc .bak .index .vocab"))
        return FILE_SETTINGS;
    if (has_suffix_among(name, ".md .markdown .mdx .rst .adoc .org .tex .html .htm"))
        return FILE_PROSE;
    if (records_is_prose_or_code(name) || equal(name, "CMakeLists.txt") ||
        (ends_with(name, ".txt") && (starts_with(name, "requirements") || ends_with(name, "-requirements.txt"))))
        return FILE_CODE;
    if (records_known_suffix(name))
        return has_suffix_among(name, ".txt .text") ? FILE_TEXT : FILE_TABLE;
    Phrase suffix = suffix_of(name);
    if (!*suffix.text)
        return strpbrk(name, "0123456789") || is_split_keyword(name) ? FILE_TEXT : FILE_PROSE;
    const char *word = suffix.text + 1; /* corpus.001, cooking.train, wiki.train.tokens */
    bool plain = !word[strspn(word, "0123456789")] || is_split_keyword(word) || has_suffix_among(name, ".tokens .raw");
    return plain ? FILE_TEXT : FILE_OTHER_TEXT;
}

FoundFile *found_files_add(FoundFiles *files, const DataFile *file, Asked asked)
{
    FileType type = type_by_name(base_name(file->path));
    ARRAY_PUSH(files, (FoundFile){data_file_copy(file), asked, type,
                                  .paperwork = paperwork_by_name(base_name(file->path), type)});
    return &files->items[files->count - 1];
}

void found_files_free(FoundFiles *files)
{
    for (int64_t i = 0; i < files->count; i++)
        data_file_free(&files->items[i].file);
    free(files->items);
    *files = (FoundFiles){0};
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const FoundFile *)a)->file.path, ((const FoundFile *)b)->file.path);
}

void found_files_sort(FoundFiles *files)
{
    ARRAY_RESERVE(files, 1);
    qsort(files->items, files->count, sizeof *files->items, by_path);
    int64_t kept = 0;
    for (int64_t i = 0; i < files->count; i++) {
        FoundFile *last = kept > 0 ? &files->items[kept - 1] : NULL, *next = &files->items[i];
        if (last && equal(last->file.path, next->file.path)) {
            last->asked = next->asked > last->asked ? next->asked : last->asked;
            data_file_free(&next->file);
        } else {
            files->items[kept++] = *next;
        }
    }
    files->count = kept;
}

void found_files_replace(FoundFiles *files, FoundFiles *others)
{
    found_files_sort(others);
    found_files_free(files);
    *files = *others;
    *others = (FoundFiles){0};
}

FoundFile *found_files_find(const FoundFiles *sorted, const char *path)
{
    FoundFile key = {.file.path = (char *)path};
    return sorted->count ? bsearch(&key, sorted->items, sorted->count, sizeof key, by_path) : NULL;
}

void found_files_assign_roles(FoundFiles *sorted, int64_t root_length, FileType last_type)
{
    static const Genre genres[FILE_ARCHIVE + 1] = {
        [FILE_TABLE] = GENRE_TABLE,   [FILE_TEXT] = GENRE_TEXT,       [FILE_PROSE] = GENRE_PROSE,
        [FILE_CODE] = GENRE_CODE,     [FILE_OTHER_TEXT] = GENRE_TEXT, [FILE_SETTINGS] = GENRE_CODE,
        [FILE_DOCUMENT] = GENRE_TEXT, [FILE_BINARY] = GENRE_TEXT,     [FILE_MEDIA] = GENRE_CODE,
        [FILE_ARCHIVE] = GENRE_TEXT};
    AUTO_FREE SplitName *names = NEW_ARRAY(SplitName, sorted->count);
    AUTO_FREE int64_t *places = NEW_ARRAY(int64_t, sorted->count);
    int64_t count = 0;
    for (int64_t i = 0; i < sorted->count; i++) {
        const FoundFile *found = &sorted->items[i];
        if (found->left_out || found->type > last_type)
            continue;
        names[count] = (SplitName){.path = found->file.path + root_length, .genre = genres[found->type]};
        places[count++] = i;
    }
    assign_split_roles(names, count);
    for (int64_t i = 0; i < count; i++)
        sorted->items[places[i]].role = names[i].role;
}

/* False if it cannot be read, which the reader will explain. Most files need no decoder, so it is tried second. */
static bool read_head(const DataFile *file, Buffer *head)
{
    AUTO_CLOSE int descriptor = file->dataset ? -1 : open_optional(data_file_local(file), O_RDONLY, 0);
    char bytes[HEAD_BYTES];
    ssize_t count = descriptor >= 0 ? read(descriptor, bytes, sizeof bytes) : -1;
    if (count < 0)
        return false;
    if (!memchr(bytes, '\0', count) && leading_utf8(bytes, count) + 4 > count) {
        buffer_append(head, bytes, count);
        return true;
    }
    Error ignored;
    AUTO(Unpacker) *unpacker = unpack_open(data_file_local(file), file->path, &ignored);
    bool sound = unpacker && unpack_block(unpacker, head, &ignored);
    head->count = min64(head->count, HEAD_BYTES);
    return sound;
}

static bool is_binary(const Buffer *head, const char *encoding)
{
    if (starts_with(head->items, "%PDF-") || starts_with(head->items, "\x89PNG"))
        return true;
    bool wide = starts_with(head->items, "\xff\xfe") || starts_with(head->items, "\xfe\xff") ||
                (encoding && (strstr(encoding, "16") || strstr(encoding, "32")));
    return !wide && memchr(head->items, '\0', head->count);
}

void found_file_sniff(FoundFile *found, const char *encoding)
{
    bool trusted = records_known_suffix(found->file.path) && !has_suffix_among(found->file.path, ".ts"); /* or video */
    AUTO_FREE Buffer head = {0};
    if (trusted || found->type >= FILE_DOCUMENT || !read_head(&found->file, &head))
        return;
    if (starts_with(head.items, "PAR1\x15") ||
        (head.count >= TFRECORD_HEADER && tfrecord_payload_length(head.items) >= 0))
        found->type = FILE_TABLE;
    else if (is_binary(&head, encoding))
        found->type = has_suffix_among(found->file.path, ".o .a .so .pt .model") ? FILE_MEDIA : FILE_BINARY;
}

bool found_file_may_hold_pairs(const FoundFile *found)
{
    AUTO_FREE Buffer head = {0};
    if (!read_head(&found->file, &head))
        return true;
    int64_t lines = 0, with_tab = 0;
    for (const char *line = head.items, *end = line + head.count, *stop; line < end; line = stop + 1, lines++) {
        stop = memchr(line, '\n', end - line);
        stop = stop ? stop : end;
        while (line < stop && *line == '\t') /* indentation */
            line++;
        with_tab += memchr(line, '\t', stop - line) != NULL;
    }
    if (with_tab > 0 && 2 * with_tab >= lines)
        return true;
    const char *start = head.items + byte_order_mark_length(head.items, head.count);
    return strstr(start, "__label__") || starts_with(start, "{\"") || starts_with(start, "[{");
}
