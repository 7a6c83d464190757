/* What a new family or task must provide, so that an omission is named here and does not crash a run. */
#include "config/table.h"
#include "models/family.h"
#include "support/test.h"
#include "tasks/task.h"

static void require(bool is_set, const char *field, const char *name)
{
    if (!is_set)
        test_abandon("%s lacks .%s", name, field);
}
#define REQUIRE_FIELD(object, field, name) require((object)->field != NULL, #field, name)

static void every_family_has_the_required_fields(void **state)
{
    (void)state;
    for (size_t i = 0; model_family(i); i++) {
        const Family *family = model_family(i);
        assert_non_null(family->model_types);
        const char *name = family->model_types[0];
        REQUIRE_FIELD(family, dropout_keys, name);
        REQUIRE_FIELD(family, depth_keys, name);
        REQUIRE_FIELD(family, preset_name, name);
        REQUIRE_FIELD(family, preset, name);
        REQUIRE_FIELD(family, complete, name);
        REQUIRE_FIELD(family, configure, name);
        REQUIRE_FIELD(family, inputs, name);
        REQUIRE_FIELD(family, import, name);
        REQUIRE_FIELD(family, lora_targets, name);
        if (family->inputs == &text_input_rules)
            REQUIRE_FIELD(family, forward, name);
    }
}

static void tasks_are_listed_in_the_order_of_their_setting(void **state)
{
    (void)state;
    AUTO_FREE Buffer names = {0};
    for (const Task *const *task = all_tasks; *task; task++) {
        REQUIRE_FIELD(*task, name, "a task");
        REQUIRE_FIELD(*task, limits, (*task)->name);
        buffer_printf(&names, "%s%s", names.count ? "|" : "", (*task)->name);
    }
    assert_string_equal(names.items, setting_find("task")->choices);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_family_has_the_required_fields),
        cmocka_unit_test(tasks_are_listed_in_the_order_of_their_setting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
