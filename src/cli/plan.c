/* pawl plan */
#include "base/words.h"
#include "cli/logging_hooks.h"
#include "tools/tools.h"

static bool holds(const Json *object, const char *key)
{
    return json_as_bool(json_get(object, key), false);
}

static Phrase duration(double seconds)
{
    Phrase brief;
    snprintf(brief.text, sizeof brief.text, "%.3g s", seconds);
    return seconds < 100 ? brief : human_duration(seconds);
}

static void append_step(Buffer *text, const Json *plan)
{
    const Json *mesh = json_get(plan, "mesh");
    double parameters = figure(plan, "parameters"), trained = figure(plan, "trained_parameters");
    buffer_printf(text, "parameters  %.0f (%s)", parameters, human_count(parameters).text);
    if (trained != parameters)
        buffer_printf(text, ", of which %s train", human_count(trained).text);
    buffer_printf(text, "\nstep        task=%s with %s: %.0f examples of ", json_as_string(json_get(plan, "task"), ""),
                  json_as_string(json_get(plan, "optimizer"), ""), figure(plan, "batch_size"));
    double source = figure(plan, "source_tokens"), target = figure(plan, "target_tokens");
    if (source > 0 && target > 0)
        buffer_printf(text, "%.0f + %.0f", source, target);
    else
        buffer_printf(text, "%.0f", source + target);
    buffer_printf(text, " tokens, at optim.grad_acc=%.0f%s", figure(plan, "micro_batches"),
                  holds(plan, "recomputes") ? ", recomputing layers" : "");
    buffer_printf(text, "\nmesh        mesh.data=%.0f mesh.tensor=%.0f%s", figure(mesh, "data"), figure(mesh, "tensor"),
                  holds(plan, "shards_weights") ? ", with the weights sharded" : "");
}

static void append_costs(Buffer *text, const Json *plan)
{
    const Json *memory = json_get(plan, "memory"), *traffic = json_get(plan, "traffic_per_rank");
    buffer_printf(text, "\nmemory      %s on each rank", human_bytes(figure(memory, "total")).text);
    for (JsonMember kind = json_first(memory); !equal(kind.key, "total"); kind = json_next(kind))
        buffer_printf(text, "\n              %-12s %10s", kind.key, human_bytes(json_as_real(kind.value, 0)).text);
    buffer_printf(text, "\ncheckpoint  %s", human_bytes(figure(plan, "checkpoint_bytes")).text);
    double work = figure(plan, "flops_per_rank") / 1e12;
    buffer_printf(text, work < 100 ? "\nwork        %.3g TFLOP" : "\nwork        %.0f TFLOP", work);
    buffer_printf(text, " a step on each rank");
    if (figure(json_get(plan, "mesh"), "ranks") > 1)
        buffer_printf(text, "\ntraffic     %s a step from each rank along mesh.data, and %s along mesh.tensor",
                      human_bytes(figure(traffic, "data")).text, human_bytes(figure(traffic, "tensor")).text);
    buffer_printf(text, "\ntime        about %s a step, at plan.tflops=%.3g and plan.network_gb=%g",
                  duration(figure(plan, "seconds_per_step")).text, figure(plan, "tflops"), figure(plan, "network_gb"));
    buffer_printf(text, "\ndata        %s tokens a second", human_count(figure(plan, "tokens_per_second")).text);
    if (figure(json_get(plan, "mesh"), "ranks") > 1)
        buffer_printf(text, ", of which a rank reads and tokenizes %s",
                      human_count(figure(plan, "tokens_per_second_per_rank")).text);
    const Json *save = json_get(plan, "save");
    buffer_printf(text, "\nsave        about %s for %s a rank, at plan.disk_gb=%g; training waits %s",
                  duration(figure(save, "seconds")).text, human_bytes(figure(save, "bytes_per_rank")).text,
                  figure(plan, "disk_gb"), duration(figure(save, "stall_seconds")).text);
}

static void append_verdict(Buffer *text, const Json *plan, bool described)
{
    bool shared = equal(json_as_string(json_get(plan, "machine"), ""), "shared");
    bool on_gpu = equal(json_as_string(json_get(plan, "device"), ""), "gpu");
    const char *devices = described ? "such devices" : on_gpu ? "GPUs like this one" : "machines like this one";
    buffer_printf(text, "\n\nIt %s on %s, where each rank has room for %s.",
                  holds(plan, "fits") ? "fits" : "does not fit", shared ? "this machine" : devices,
                  human_bytes(figure(json_get(plan, "memory"), "room")).text);
    const Json *smallest = json_get(plan, "smallest_mesh");
    if (smallest)
        buffer_printf(text, "\nThe smallest mesh that does is %.0f %s: mesh.data=%.0f mesh.tensor=%.0f",
                      figure(smallest, "ranks"), devices, figure(smallest, "data"), figure(smallest, "tensor"));
    else if (!holds(plan, "fits"))
        buffer_printf(text, "\nNo mesh does with these settings. Every rank holds whole examples between layers, so "
                            "shorter ones may fit.");
}

/* To describe a machine is to ask whether the run fits on it, so there the answer is also the exit status. */
static int run_plan(const Invocation *call, Error *err)
{
    AUTO(Settings) *settings = settings_parse(COMMAND_PLAN, call->words, call->count, call->reporter, err);
    LoggingHooks logging = logging_hooks(call);
    AUTO(Json) *plan = settings ? plan_run(settings, &logging.hooks, err) : NULL;
    if (!plan)
        return err->kind;
    bool described = settings->plan.memory_gb > 0;
    AUTO_FREE Buffer text = {0};
    append_step(&text, plan);
    append_costs(&text, plan);
    append_verdict(&text, plan, described);
    cli_result(call, plan, text.items);
    if (holds(plan, "fits"))
        return 0;
    const char *problem = json_as_string(json_get(plan, "problem"), "");
    if (described)
        refuse(err, "%s", problem);
    else
        report_warning(call->reporter, "%s", problem);
    return described ? ERROR_INPUT : 0;
}

const Subcommand plan_subcommand = {
    .name = "plan",
    .usage = "plan [FILE] key=value...",
    .summary = "estimate a run's memory and time, here or on other hardware, without starting it",
    .examples = "pawl plan model.name=t5-v1_1-base\n"
                "pawl plan model.name=DenseLm128B8x8 plan.devices=128 mesh.tensor=16 plan.memory_gb=80 plan.tflops=150",
    .keys = COMMAND_PLAN,
    .run = run_plan,
};
