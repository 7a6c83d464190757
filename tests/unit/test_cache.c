/* The disk cache: its bound, its order of eviction, and what holding an entry protects. */
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/machine.h"
#include "base/platform.h"
#include "remote/cache.h"
#include "support/test.h"

enum { UNIT = 16 * KIB };

static int fresh_cache(void **state)
{
    (void)state;
    return !remove_all(scratch_path("assets")) || setenv("HF_ASSETS_CACHE", scratch_path("assets"), true);
}

static CacheEntry *filled(const char *key, int64_t expected, int64_t bytes, int64_t limit)
{
    Error err;
    CacheEntry *entry = cache_acquire("area", key, expected, limit, &err);
    assert_ok(entry, err);
    AUTO_FREE char *name = string_format("assets/pawl/area/%s/deep/file", key), *zeros = NEW_ARRAY(char, bytes);
    scratch_file(name, zeros, bytes);
    return entry;
}

static struct timespec file_clock(void)
{
    struct stat status;
    assert_int_equal(stat(scratch_text("clock", "tick"), &status), 0);
    return platform_modified(&status);
}

/* Entries are ordered by their timestamps, which move in ticks. */
static void wait_for_next_tick(void)
{
    struct timespec start = file_clock(), now = start;
    while (now.tv_sec == start.tv_sec && now.tv_nsec == start.tv_nsec)
        now = file_clock();
}

static void use(const char *key, int64_t bytes, int64_t limit)
{
    wait_for_next_tick();
    cache_release(filled(key, 0, bytes, limit));
}

static void assert_keys(const char *expected)
{
    AUTO_STRINGS names = {0};
    AUTO_FREE Buffer keys = {0};
    Error err;
    assert_ok(list_folder(scratch_path("assets/pawl/area"), &names, &err), err);
    for (int64_t i = 0; i < names.count; i++)
        buffer_printf(&keys, "%s", names.items[i][0] == '.' ? "" : names.items[i]);
    assert_string_equal(keys.items, expected);
}

static void the_longest_unused_entry_goes_first(void **state)
{
    (void)state;
    use("a", UNIT, 3 * UNIT);
    use("b", UNIT, 3 * UNIT);
    use("c", UNIT, 3 * UNIT);
    use("a", UNIT, 3 * UNIT);
    assert_keys("abc");
    use("d", UNIT, 3 * UNIT);
    assert_keys("acd");
    use("e", 2 * UNIT, 3 * UNIT);
    assert_keys("de");
}

static void a_held_entry_stays_and_is_private(void **state)
{
    (void)state;
    CacheEntry *first = filled("a", UNIT, UNIT, UNIT), *again = filled("a", UNIT, UNIT, UNIT);
    struct stat status;
    assert_int_equal(stat(cache_folder(first), &status), 0);
    assert_int_equal(status.st_mode & 0777, 0700);
    assert_null(cache_acquire_if_room("area", "b", UNIT, UNIT));
    cache_release(first);
    CacheEntry *beyond = filled("c", UNIT, UNIT, UNIT);
    assert_keys("ac");
    cache_release(beyond);
    assert_keys("a");
    cache_release(again);
}

static void values_are_bounded_and_damage_is_a_miss(void **state)
{
    (void)state;
    AUTO_FREE Buffer value = {0};
    assert_false(cache_read("area", "a", &value));
    cache_write("area", "a", "old", 3, UNIT);
    cache_write("area", "a", "new\0!", 5, UNIT);
    assert_true(cache_read("area", "a", &value));
    assert_int_equal(value.count, 5);
    assert_memory_equal(value.items, "new\0!", 5);
    assert_int_equal(truncate(scratch_path("assets/pawl/area/a"), 12), 0);
    assert_false(cache_read("area", "a", &value));

    enum { COUNT = 6000, KEPT = 3000 };
    double start = machine_seconds();
    for (int i = 0; i < COUNT; i++) {
        AUTO_FREE char *key = string_format("%d", i);
        cache_write("area", key, &i, sizeof i, 4 * KIB * KEPT);
    }
    assert_true(machine_seconds() - start < 15); /* it must not count the area at each write */
    int kept = 0;
    for (int i = 0; i < COUNT; i++) {
        AUTO_FREE char *key = string_format("%d", i);
        kept += cache_read("area", key, &value);
    }
    assert_in_range(kept, KEPT * 3 / 4, KEPT);
    assert_true(cache_read("area", "5999", &value));
}

static void *add_one(void *counter)
{
    Error err;
    for (int i = 0; i < 10; i++) {
        AUTO(CacheEntry) *entry = cache_acquire("area", "a", 0, 0, &err);
        if (!entry || !cache_lock(entry, NULL, &err))
            return NULL;
        int seen = *(atomic_int *)counter;
        usleep(500); /* widens the race that the lock must prevent */
        *(atomic_int *)counter = seen + 1;
    }
    return NULL;
}

static void a_lock_excludes_others_and_can_be_cancelled(void **state)
{
    (void)state;
    atomic_int counter = 0;
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_one, &counter), 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(counter, 40);

    AUTO(CacheEntry) *first = filled("a", 0, 1, UNIT), *second = filled("a", 0, 1, UNIT);
    atomic_bool cancelled = true;
    Error err;
    assert_true(cache_lock(first, NULL, &err));
    assert_false(cache_lock(second, &cancelled, &err));
    cache_unlock(first);
    assert_true(cache_lock(second, &cancelled, &err));
}

static void an_unusable_cache_names_its_folder_and_the_variable(void **state)
{
    (void)state;
    Error err;
    assert_null(cache_acquire("area", "a", GIB * MIB / 2, INT64_MAX, &err));
    assert_contains(err.message, "assets/pawl/area needs");
    assert_contains(err.message, "HF_ASSETS_CACHE");
    setenv("HF_ASSETS_CACHE", scratch_text("file", "not a folder"), true);
    assert_null(cache_acquire("area", "a", 0, UNIT, &err));
    assert_contains(err.message, scratch_path("file"));
    assert_contains(err.message, "HF_ASSETS_CACHE");
    cache_write("area", "a", "x", 1, UNIT);
    assert_false(cache_read("area", "a", &(Buffer){0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(the_longest_unused_entry_goes_first, fresh_cache),
        cmocka_unit_test_setup(a_held_entry_stays_and_is_private, fresh_cache),
        cmocka_unit_test_setup(values_are_bounded_and_damage_is_a_miss, fresh_cache),
        cmocka_unit_test_setup(a_lock_excludes_others_and_can_be_cancelled, fresh_cache),
        cmocka_unit_test_setup(an_unusable_cache_names_its_folder_and_the_variable, fresh_cache),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
