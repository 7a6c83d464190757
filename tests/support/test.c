#include "support/test.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/words.h"

static Strings kept;
static char *scratch_folder;
static pid_t scratch_owner;

/* Each text is kept once: libFuzzer searches for leaks, slowly, after every input that leaves more memory held. */
static const char *keep(char *text)
{
    for (int64_t i = 0; i < kept.count; i++)
        if (equal(kept.items[i], text)) {
            free(text);
            return kept.items[i];
        }
    ARRAY_PUSH(&kept, text);
    return text;
}

bool text_contains(const char *text, const char *words)
{
    return text && strstr(text, words);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void remove_scratch(void)
{
    if (getpid() == scratch_owner) /* not a forked child */
        remove_tree(scratch_folder);
}

const char *scratch_path(const char *format, ...)
{
    if (!scratch_folder) {
        const char *temporary = getenv("TMPDIR");
        scratch_folder = path_join(temporary ? temporary : "/tmp", "pawl-test-XXXXXX");
        assert_non_null(mkdtemp(scratch_folder));
        scratch_owner = getpid();
        atexit(remove_scratch);
        setenv("HF_ASSETS_CACHE", keep(path_join(scratch_folder, ".cache")), true);
    }
    char name[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    return keep(path_join(scratch_folder, name));
}

const char *scratch_file(const char *name, const void *bytes, int64_t count)
{
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(scratch_path("%.*s", (int)(slash - name), name), 0777);
    const char *path = scratch_path("%s", name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(count ? fwrite(bytes, 1, count, file) : 0, count);
    assert_int_equal(fclose(file), 0);
    return path;
}

const char *scratch_text(const char *name, const char *text)
{
    return scratch_file(name, text, strlen(text));
}

const char *source_path(const char *relative)
{
    return keep(path_join(PAWL_SOURCE_DIR, relative));
}

const char *shared_path(const char *relative)
{
    const char *shared = source_path("../shared");
    if (!is_folder(shared)) {
        if (getenv("CI"))
            fail_msg("CI must have %s", shared);
        print_message("skipped: there is no %s\n", shared);
        skip();
    }
    return keep(path_join(shared, relative));
}

static void transcribe(Reporter *self, ReportLevel level, const char *text)
{
    Transcript *transcript = (Transcript *)self;
    size_t used = strlen(transcript->text);
    snprintf(transcript->text + used, sizeof transcript->text - used, "%s%s\n",
             level == REPORT_WARNING ? "warning: " : "", text);
}

Transcript transcript_new(void)
{
    return (Transcript){.reporter = {.message = transcribe}};
}
