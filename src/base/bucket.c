#include "base/bucket.h"

#include "base/words.h"

bool is_bucket_path(const char *path)
{
    return starts_with(path, "gs://");
}

bool refuse_bucket_path(const char *path, const char *folder, Error *err)
{
    refuse(err, "%s is in Google Cloud Storage; copy it here first", path);
    error_hint(err, ", with `", HINT(HINT_WORDS, "gcloud", "storage", "cp", "-r", path, folder));
    error_append(err, "`");
    return false;
}

bool check_local_destination(const char *path, Error *err)
{
    size_t scheme = strcspn(path, ":/");
    return !starts_with(path + scheme, "://") ||
           refuse(err, "pawl writes only to this machine's folders, and %s is none; copy the result there afterwards",
                  path);
}
