/* The only file that includes SentencePiece, whose interface is C++. No exception leaves it.
 *
 * Version 0.1.97 trusts a model's character map, takes quadratic time on a run of unknown characters, and aborts when
 * it is given nothing to train on or no room for a piece. The callers keep all of that from it. */
#include "tokenizer/sentencepiece.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <sstream>

extern "C" [[noreturn]] void out_of_memory(); /* base/memory.h, which is not C++ */

using sentencepiece::util::Status;

struct Segmenter {
    sentencepiece::SentencePieceProcessor processor;
};

namespace
{

/* Lines from memory: a model trained from a file would hold that file's path. */
class Lines : public sentencepiece::SentenceIterator
{
  public:
    explicit Lines(const char *lines) : rest(lines)
    {
        Lines::Next();
    }
    bool done() const override
    {
        return rest == nullptr;
    }
    void Next() override
    {
        const char *end = std::strchr(rest, '\n');
        line.assign(rest, end ? end : rest);
        rest = end ? end + 1 : nullptr;
    }
    const std::string &value() const override
    {
        return line;
    }
    Status status() const override
    {
        return {};
    }

  private:
    const char *rest;
    std::string line;
};

/* As a map, because the library logs a string of options before it reads the one that silences it. */
std::unordered_map<std::string, std::string> quiet_options(const char *words)
{
    std::unordered_map<std::string, std::string> options{{"minloglevel", "3"}};
    std::istringstream stream(words);
    for (std::string key, value; std::getline(stream >> std::ws, key, '=') >> value;)
        options[key] = value;
    return options;
}

thread_local bool is_in_library __attribute__((tls_model("initial-exec")));

/* The library can crash as std::bad_alloc unwinds it, and a thread's first throw itself needs memory. For all other
 * code, this handler does what `new` does without one. */
void on_failed_new()
{
    if (is_in_library)
        out_of_memory();
    throw std::bad_alloc();
}

__attribute__((constructor)) void install_handler()
{
    if (!std::get_new_handler())
        std::set_new_handler(on_failed_new);
}

__attribute__((destructor)) void remove_handler()
{
    if (std::get_new_handler() == on_failed_new)
        std::set_new_handler(nullptr);
}

template <typename Call> bool succeeds(LibraryResult *result, const Call &call)
{
    bool is_done = false;
    is_in_library = true;
    try {
        const Status status = call();
        is_done = status.ok();
        if (!is_done)
            std::snprintf(result->problem, sizeof result->problem, "%s", status.error_message());
    } catch (const std::bad_alloc &) { /* which must not be skipped as a bad record */
        out_of_memory();
    } catch (const std::exception &exception) {
        std::snprintf(result->problem, sizeof result->problem, "%s", exception.what());
    }
    is_in_library = false;
    return is_done;
}

template <typename Items> bool hand_over(const Items &items, LibraryResult *result)
{
    auto *copy = static_cast<typename Items::value_type *>(std::calloc(items.size() + 1, sizeof items[0]));
    if (!copy)
        out_of_memory();
    std::copy(items.begin(), items.end(), copy);
    result->items = copy;
    result->count = static_cast<int64_t>(items.size());
    return true;
}

} // namespace

Segmenter *segmenter_open(const char *model, int64_t length, LibraryResult *result)
{
    std::unique_ptr<Segmenter> segmenter;
    auto load = [&] {
        segmenter = std::make_unique<Segmenter>();
        return segmenter->processor.LoadFromSerializedProto(absl::string_view(model, length));
    };
    return succeeds(result, load) ? segmenter.release() : nullptr;
}

void segmenter_close(Segmenter *segmenter)
{
    delete segmenter;
}

bool segmenter_split(const Segmenter *segmenter, const char *text, int64_t length, LibraryResult *result)
{
    std::vector<int32_t> ids;
    auto encode = [&] { return segmenter->processor.Encode(absl::string_view(text, length), &ids); };
    return succeeds(result, encode) && hand_over(ids, result);
}

bool sentencepiece_train(const char *options, const char *lines, LibraryResult *result)
{
    std::string model;
    auto train = [&] {
        Lines iterator(lines);
        return sentencepiece::SentencePieceTrainer::Train(quiet_options(options), &iterator, &model);
    };
    return succeeds(result, train) && hand_over(model, result);
}
