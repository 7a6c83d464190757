/* The presets against their published sizes. */
#include "models/model.h"
#include "store/model/name.h"
#include "support/test.h"

static void parameters_are_as_published(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        int64_t parameters;
    } sizes[] = {
        {"gpt2-124m", 124439808},
        {"gpt2-355m", 354823168},
        {"gpt2-774m", 774030080},
        {"gpt2-1558m", 1557611200},
        {"gptj-6b", 6050882784},
        {"llama-135m", 134515008},
        {"DenseLm8B2x2", 8852168704},
        {"DenseLm128B8x8", 137702416384},
        {"DenseLm128B16x16", 137702416384},
        {"DenseLm128B32x32", 137702416384},
        {"DenseLm1T16x16", 1100041175040},
        {"DenseLM13B32x32", 12757652480},
        {"DenseLm175B32x32", 174366928896},
        {"DenseLm175B1K", 174366928896},
        {"DenseLm175B32x32DP", 174366928896},
        {"DenseLm12kWide41BAdam16x16", 43905527808},
        {"DenseLm12kWide41BAdam8x8", 43905527808},
        {"DenseLm12kWide162BAdam16x16", 174366928896},
        {"DenseLm12kWide162BAdam32x32", 174366928896},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        AUTO(Json) *config = model_preset(sizes[i].name);
        Error err;
        AUTO(Model) *model = model_new(config, HEAD_INIT_SCALED, sizes[i].name, &err);
        assert_ok(model, err);
        assert_int_equal(params_elements(&model->params), sizes[i].parameters);
    }
}

static void no_preset_hides_a_hub_model(void **state)
{
    (void)state;
    static const char *const names[] = {"gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl", "distilgpt2", "t5-small"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_int_equal(model_source(names[i]), SOURCE_HUB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parameters_are_as_published),
        cmocka_unit_test(no_preset_hides_a_hub_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
