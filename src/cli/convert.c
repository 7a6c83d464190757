/* pawl convert */
#include "base/words.h"
#include "cli/cli.h"
#include "tools/tools.h"

static int run(const Invocation *call, Error *err)
{
    const char *operands[2];
    AUTO(Settings) *settings = cli_parse(&convert_subcommand, call, operands, 2, 2, err);
    ConvertResult result;
    if (!settings || !convert_model(settings, operands[0], operands[1], call->reporter, &result, err))
        return err->kind;
    AUTO(Json) *json = convert_result_json(&result, operands[1]);
    AUTO_FREE char *text =
        string_format("wrote %s: %s parameters in %s, %s a tokenizer%s", operands[1],
                      human_count(result.parameters).text, result.dtype, result.has_tokenizer ? "with" : "without",
                      result.only_adapters ? " (only the adapters; lora.merge=true writes a whole model)" : "");
    cli_result(call, json, text);
    return 0;
}

const Subcommand convert_subcommand = {
    .name = "convert",
    .usage = "convert SRC DST [key=value...]",
    .summary = "convert a checkpoint to a transformers folder or a GGUF file, change its dtype, or merge LoRA adapters",
    .examples = "pawl convert google/t5-v1_1-base t5-base-bf16 dtype=bf16\n"
                "pawl convert logs/run/checkpoint-pt-65537 my-t5 model.tokenizer=google/t5-v1_1-base\n"
                "pawl convert tapas_sqa_base/model.ckpt tapas-sqa\n"
                "pawl convert runs/books books-model\n"
                "pawl convert runs/books books.gguf dtype=q8_0\n"
                "pawl convert step_383500 gpt-j-6b dtype=bf16\n"
                "pawl convert gpt-j-6b step_0 cores_per_replica=8 dtype=bf16",
    .keys = COMMAND_CONVERT,
    .run = run,
};
