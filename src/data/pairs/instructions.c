/* A task file is one object:
 *
 *     {"Definition": ["..."],
 *      "Positive Examples": [{"input": "...", "output": "...", "explanation": "..."}], "Negative Examples": [...],
 *      "Instances": [{"input": "...", "output": ["...", "..."]}]} */
#include "data/pairs/instructions.h"

#include "base/files.h"
#include "base/words.h"
#include "data/pipeline/shuffle.h"
#include "formats/records/characters.h"
#include "formats/records/columns.h"
#include "formats/records/json_text.h"
#include "tokenizer/characters.h"

enum { TEST_INSTANCES = 100 };

typedef struct {
    const char *path;
    Buffer bytes;
    Json *json;
} TaskFile;

static void task_file_free(TaskFile *file)
{
    free(file->bytes.items);
    json_free(file->json);
}

static bool error_at_byte(const TaskFile *file, int64_t offset, Error *err)
{
    return error_in(err, "%s, line %" PRId64, file->path, 1 + count_byte(file->bytes.items, offset, '\n'));
}

static int64_t line_of(const TaskFile *file, const char *key, int64_t item)
{
    return line_of_member(file->bytes.items, file->bytes.count, key, item);
}

static bool error_at_member(const TaskFile *file, const char *key, int64_t item, Error *err)
{
    return error_in(err, "%s, line %" PRId64, file->path, line_of(file, key, item));
}

/* A NUL would end a prompt early. */
static void blank_out_nuls(char *json)
{
    for (char *escape = json; (escape = strchr(escape, '\\')) && escape[1]; escape += 2)
        if (starts_with(escape, "\\u0000"))
            escape[4] = '2';
}

static bool parse_file(TaskFile *file, Error *err)
{
    if (!read_file(file->path, GIB, &file->bytes, err))
        return false;
    blank_out_nuls(file->bytes.items);
    const char *text = file->bytes.items;
    int64_t count = file->bytes.count, start = byte_order_mark_length(text, count), fault = leading_utf8(text, count);
    if (fault < count)
        return refuse(err, "the text is not UTF-8") || error_at_byte(file, fault, err);
    if (!json_parse(text + start, count - start, &file->json, &fault, err))
        return error_at_byte(file, start + fault, err);
    return json_kind(file->json) == JSON_OBJECT ||
           refuse(err, "%s, line 1: a task is a JSON object, {...}, not %s", file->path, kind_name(file->json));
}

static bool check_kind(const Json *object, const char *key, JsonType kind, const char *wanted, Error *err)
{
    if (!json_has(object, key))
        return refuse(err, "\"%s\" is missing", key);
    return json_kind(json_get(object, key)) == kind ||
           refuse(err, "\"%s\" is %s, not %s", key, kind_name(json_get(object, key)), wanted);
}

/* A lone text counts as a list of one, and is made one. */
static bool check_texts(Json *object, const char *key, Error *err)
{
    if (json_kind(json_get(object, key)) == JSON_STRING) {
        Json *list = json_new_array();
        json_push(list, json_clone(json_get(object, key)));
        json_set(object, key, list);
    }
    if (!check_kind(object, key, JSON_ARRAY, "a list of texts", err))
        return false;
    const Json *list = json_get(object, key);
    for (int64_t i = 0; i < json_length(list); i++)
        if (json_kind(json_at(list, i)) != JSON_STRING)
            return refuse(err, "\"%s\" holds %s, not text", key, kind_name(json_at(list, i)));
    return json_length(list) > 0 || refuse(err, "\"%s\" is an empty list", key);
}

static bool check_example(Json *example, Error *err)
{
    return check_kind(example, "input", JSON_STRING, "text", err) &&
           check_kind(example, "output", JSON_STRING, "text", err) &&
           (!json_get(example, "explanation") || check_kind(example, "explanation", JSON_STRING, "text", err));
}

static bool check_instance(Json *instance, Error *err)
{
    return check_kind(instance, "input", JSON_STRING, "text", err) && check_texts(instance, "output", err);
}

static bool check_list(const TaskFile *file, const char *key, bool check_item(Json *, Error *), Error *err)
{
    if (!check_kind(file->json, key, JSON_ARRAY, "a list", err))
        return error_at_member(file, key, -1, err);
    const Json *list = json_get(file->json, key);
    for (int64_t i = 0; i < json_length(list); i++)
        if (!check_item(json_at(list, i), err)) {
            error_append(err, " (item %" PRId64 " of \"%s\")", i + 1, key);
            return error_at_member(file, key, i, err);
        }
    return true;
}

/* Only the parts that prompts will use have to be there. */
static bool check_file(const TaskFile *file, const Settings *settings, Error *err)
{
    bool all = settings->data.tk_instruct;
    if ((all || settings->data.add_task_definition) && !check_texts(file->json, "Definition", err))
        return error_at_member(file, "Definition", -1, err);
    if (((all || settings->data.num_pos_examples > 0) && !check_list(file, "Positive Examples", check_example, err)) ||
        ((all || settings->data.num_neg_examples > 0) && !check_list(file, "Negative Examples", check_example, err)) ||
        !check_list(file, "Instances", check_instance, err))
        return false;
    return json_length(json_get(file->json, "Instances")) > 0 || refuse(err, "\"Instances\" is an empty list") ||
           error_at_member(file, "Instances", -1, err);
}

bool is_answer(const Json *output)
{
    return view_trimmed(json_as_string(output, "")).length > 0;
}

static bool has_answer(const Json *instance)
{
    const Json *outputs = json_get(instance, "output");
    for (int64_t i = 0; i < json_length(outputs); i++)
        if (is_answer(json_at(outputs, i)))
            return true;
    return false;
}

/* An instance without an answer is no fault of the user's, who cannot repair a benchmark, so it is only left out. */
static void take_instances(Instructions *all, const TaskFile *file, const Settings *settings, bool test,
                           Reporter *reporter)
{
    const Json *instances = json_get(file->json, "Instances");
    int64_t count = json_length(instances), taken = 0, first_blank = -1;
    AUTO_FREE int64_t *order = NEW_ARRAY(int64_t, count);
    for (int64_t i = 0; i < count; i++)
        order[i] = i;
    if (!test)
        shuffle(order, count, random_fold(random_fold_name(settings->seed, "instances"), all->tasks.count));
    count = min64(test ? min64(count, TEST_INSTANCES) : count, settings->data.max_num_instances_per_task);
    for (int64_t i = 0; i < count; i++) {
        const Json *instance = json_at(instances, order[i]);
        if (has_answer(instance))
            ARRAY_PUSH(&all->instances, (Instance){&all->tasks.items[all->tasks.count], json_clone(instance), taken++});
        else if (first_blank < 0)
            first_blank = order[i];
    }
    if (taken < count)
        report_warning(reporter,
                       "%s, line %" PRId64 ": an instance with an empty output has no target, and is left out (%" PRId64
                       " in this task)",
                       file->path, line_of(file, "Instances", first_blank), count - taken);
}

static bool load_task(Instructions *all, const char *path, const Settings *settings, bool test, Reporter *reporter,
                      Error *err)
{
    __attribute__((cleanup(task_file_free))) TaskFile file = {.path = path};
    if (!parse_file(&file, err) || !check_file(&file, settings, err))
        return false;
    take_instances(all, &file, settings, test, reporter);
    json_remove(file.json, "Instances");
    char *name = path_name(path);
    name[strlen(name) - strlen(".json")] = '\0';
    all->tasks.items[all->tasks.count++] = (Instruction){name, string_copy(path), TAKE(file.json)};
    return true;
}

static int by_turn(const void *a, const void *b)
{
    const Instance *first = a, *second = b;
    if (first->rank != second->rank)
        return first->rank < second->rank ? -1 : 1;
    return (first->instruction > second->instruction) - (first->instruction < second->instruction);
}

Instructions *instructions_load(const DataFiles *files, const Settings *settings, bool test, Reporter *reporter,
                                Error *err)
{
    AUTO(Instructions) *all = NEW(Instructions);
    ARRAY_RESERVE(&all->tasks, files->count); /* instances point into it */
    for (int64_t i = 0; i < files->count; i++) {
        if (!load_task(all, files->items[i].path, settings, test, reporter, err))
            return NULL;
        report_progress(reporter, (Progress){.label = "reading tasks", .done = i + 1, .total = files->count});
    }
    if (all->instances.count > 0)
        qsort(all->instances.items, all->instances.count, sizeof(Instance), by_turn);
    return TAKE(all);
}

void instructions_free(Instructions *instructions)
{
    for (int64_t i = 0; i < instructions->tasks.count; i++) {
        free(instructions->tasks.items[i].name);
        free(instructions->tasks.items[i].path);
        json_free(instructions->tasks.items[i].parts);
    }
    for (int64_t i = 0; i < instructions->instances.count; i++)
        json_free(instructions->instances.items[i].parts);
    free(instructions->tasks.items);
    free(instructions->instances.items);
    free(instructions);
}
