/* Which files of a listing an hf:// pattern names. */
#include "base/words.h"
#include "support/offline_hub.h"
#include "support/test.h"

static bool matches(const char *pattern, const char *path)
{
    AUTO_FREE char *url = string_format("hf://datasets/o/n/%s", pattern);
    AUTO_FREE char *listing = string_format(
        "{\"entries\": [{\"type\": \"file\", \"path\": \"%s\", \"size\": 1, \"oid\": \"%040d\"}]}", path, 0);
    Error err;
    AUTO(HubDataset) *dataset = open_listed_dataset(url, listing, (int64_t)strlen(listing), &err);
    if (!dataset)
        assert_contains(err.message, "matches");
    return dataset != NULL;
}

static void two_stars_cross_any_number_of_folders(void **state)
{
    (void)state;
    assert_true(matches("**", "a/b/c") && matches("**/c", "c") && matches("**/c", "c/b/c") && matches("*/**", "a/b"));
    assert_true(matches("**/a/b/*.gz", "a/a/b/a/b/c.gz") && matches("**/a/**/b", "x/a/y/a/b"));
    assert_false(matches("*", "a/b") || matches("*/*", "a") || matches("*/**", "a") || matches("**/a", "a/b"));
    assert_false(matches("**/a/**/b", "b/a") || matches("**/*.gz", "a/.gz"));
}

static void many_stars_take_no_longer(void **state)
{
    (void)state;
    AUTO_FREE Buffer pattern = {0};
    AUTO_FREE Buffer path = {0};
    for (int i = 0; i < 40; i++) {
        buffer_printf(&pattern, "**/a/");
        buffer_printf(&path, "a/a/");
    }
    buffer_printf(&pattern, "b");
    buffer_printf(&path, "c");
    assert_false(matches(pattern.items, path.items));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_stars_cross_any_number_of_folders),
        cmocka_unit_test(many_stars_take_no_longer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
