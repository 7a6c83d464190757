/* pawl profile */
#include "base/words.h"
#include "cli/logging_hooks.h"
#include "tools/tools.h"

static const char *word(const Json *object, const char *key)
{
    return json_as_string(json_get(object, key), "");
}

#define RATES_HEADER "        ms   share  GFLOP/s    GB/s"

static void append_rates(Buffer *text, const Json *row)
{
    buffer_printf(text, "%10.1f %6.1f%% %8.1f %7.1f\n", 1e3 * figure(row, "seconds"), 100 * figure(row, "share"),
                  figure(row, "gflops"), figure(row, "gb_per_second"));
}

static void append_layers(Buffer *text, const Json *layers)
{
    buffer_printf(text, "\n%-36s   forward  backward    update" RATES_HEADER "\n", "Layer");
    for (int64_t i = 0; i < json_length(layers); i++) {
        const Json *row = json_at(layers, i);
        AUTO_FREE char *repeated = string_format("%s x %.0f", word(row, "name"), figure(row, "repeats"));
        buffer_printf(text, "%-36s%10.1f%10.1f%10.1f", figure(row, "repeats") > 1 ? repeated : word(row, "name"),
                      1e3 * figure(row, "forward"), 1e3 * figure(row, "backward"), 1e3 * figure(row, "update"));
        append_rates(text, row);
    }
}

static void append_ops(Buffer *text, const Json *ops)
{
    buffer_printf(text, "\n%-20s%-10s" RATES_HEADER "\n", "Op", "pass");
    for (int64_t i = 0; i < json_length(ops); i++) {
        buffer_printf(text, "%-20s%-10s", word(json_at(ops, i), "name"), word(json_at(ops, i), "pass"));
        append_rates(text, json_at(ops, i));
    }
}

static void append_summary(Buffer *text, const Json *profile)
{
    const Json *waits = json_get(profile, "waits"), *mesh = json_get(profile, "mesh");
    double step = figure(profile, "seconds_per_step");
    buffer_printf(text, "\n%-30s        ms   share\n", "Waiting for");
    for (JsonMember wait = json_first(waits); wait.key; wait = json_next(wait)) {
        double seconds = json_as_real(wait.value, 0);
        if (!equal(wait.key, "save"))
            buffer_printf(text, "%-30s%10.1f %6.1f%%\n", wait.key, 1e3 * seconds, 100 * seconds / step);
        else if (wait.value)
            buffer_printf(text, "%-30s%10.1f\n", "each save, if streamed", 1e3 * seconds);
    }
    bool is_estimate = json_as_bool(json_get(profile, "estimate"), false);
    AUTO_FREE char *threads = string_format("at threads=%.0f", figure(profile, "threads"));
    buffer_printf(text, "\n%s: %.4g s a step, on rank 0 of mesh.data=%.0f mesh.tensor=%.0f %s.\n",
                  is_estimate ? "An estimate" : "Measured", step, figure(mesh, "data"), figure(mesh, "tensor"),
                  equal(json_as_string(json_get(profile, "device"), ""), "gpu") ? "by the GPU's clock" : threads);
    if (is_estimate)
        buffer_printf(text, "Its share of one block was run at true width, and multiplied; communication follows from "
                            "plan.network_gb.");
    else
        buffer_printf(text, "The figures are means over profile.steps=%.0f.", figure(profile, "steps"));
}

static int run_profile(const Invocation *call, Error *err)
{
    AUTO(Settings) *settings = settings_parse(COMMAND_PROFILE, call->words, call->count, call->reporter, err);
    LoggingHooks logging = logging_hooks(call);
    AUTO(Json) *profile = settings ? profile_run(settings, &logging.hooks, err) : NULL;
    if (!profile)
        return err->kind;
    AUTO_FREE Buffer text = {0};
    append_layers(&text, json_get(profile, "layers"));
    append_ops(&text, json_get(profile, "ops"));
    append_summary(&text, profile);
    cli_result(call, profile, text.items + 1);
    return 0;
}

const Subcommand profile_subcommand = {
    .name = "profile",
    .usage = "profile [FILE] key=value...",
    .summary = "time a few training steps by layer and op, and write OUT/trace.json",
    .examples = "pawl profile model.name=t5-v1_1-small optim.batch_size=8 out=profiled\n"
                "pawl profile model.name=DenseLm128B8x8 mesh.data=8 mesh.tensor=16",
    .keys = COMMAND_PROFILE,
    .run = run_profile,
};
