"""Training on conversations, and talking to the result."""

import csv
import json
from pathlib import Path
from random import Random

import pytest
import torch
from chat_models import TOOLS, chat_tokenizer, random_conversation, real_templates, turn
from harness import fed_batches, logged, pawl, pawl_json, refusal
from lm_reference import saved_model
from t5_reference import relative_error, trained_weights
from tiny_runs import ON_TEXT, files_of, write_text
from transformers import AutoTokenizer, GenerationConfig

TEA = [turn("user", "Tea?"), turn("assistant", "Yes."), turn("user", "Milk?"), turn("assistant", "No.")]
TRAIN = ["train", "model.name=start", "data.train=chats.jsonl", "threads=1"]


def write_rows(rows, name="chats.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def start(template="qwen2_5", positions=512):
    """A model whose config knows nothing of the end-of-turn token, as a base model's does not."""
    config = {"model_type": "llama", "vocab_size": 384, "hidden_size": 16, "intermediate_size": 24}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": positions}
    model = saved_model("start", config | {"initializer_range": 0.2, "eos_token_id": 341})
    tokenizer = chat_tokenizer("start", template and real_templates()[template])
    assert tokenizer.eos_token_id == 341
    return model, tokenizer


def shown(rows, *words, name="chats.jsonl"):
    """What `pawl inspect` says of the rows, and the first one's text with its learnt parts in brackets."""
    if rows:
        write_rows(rows, name)
    (found,) = pawl_json("inspect", name, "model.name=start", *words)
    first = found["examples"][0]
    return found, "".join(f"{part['source']}[{part['target']}]" for part in [first, *first.get("later", [])])


def greedy(model, ids, count, ends):
    made = []
    while len(made) < count and not set(made[-1:]) & set(ends):
        made.append(model(torch.tensor([ids + made])).logits[0, -1].argmax().item())
    return made


def test_the_loss_and_gradient_are_those_of_transformers_assistant_mask():
    model, tokenizer = start(positions=2048)
    random = Random(0)
    chats = [random_conversation(random, tools=i == 0) for i in range(4)]
    write_rows(chats)
    total, count = 0, 0
    for chat in chats:
        options = {"chat_template": real_templates()["qwen2_5_training"], "return_assistant_tokens_mask": True}
        encoded = tokenizer.apply_chat_template(chat["messages"], chat.get("tools"), return_tensors="pt", **options)
        ids, mask = encoded["input_ids"][0], encoded["assistant_masks"][0].bool()
        learnt = mask[1:] & (ids[:-1] != tokenizer.convert_tokens_to_ids("<|im_end|>"))  # not the line break after it
        total += torch.nn.functional.cross_entropy(
            model(ids[None]).logits[0, :-1][learnt], ids[1:][learnt], reduction="sum"
        )
        count += learnt.sum()
    (total / count).backward()
    sgd = [
        "optim.name=sgd",
        "optim.base_lr=1",
        "optim.lr_scheduler=constant",
        "optim.warmup_steps=0",
        "optim.grad_clip=0",
    ]
    pawl(*TRAIN, *sgd, "optim.total_steps=1", "optim.batch_size=4", "optim.grad_acc=2", "data.valid=none", "out=run")
    assert logged("run")[0]["loss"] == pytest.approx((total / count).item(), rel=1e-5)
    after = trained_weights("run")
    for name, weight in model.named_parameters():
        assert relative_error(weight.detach() - after[name], weight.grad) < 1e-4, name
    assert shown(None)[0]["learnt_tokens"] == count


CALL = {"name": "weather", "arguments": {"city": "Oslo"}}
OPENAI_CALL = {"id": "1", "type": "function", "function": CALL | {"arguments": json.dumps(CALL["arguments"])}}
WITH_TOOLS = [turn("system", "Be brief."), TEA[0], turn("assistant", None, tool_calls=[OPENAI_CALL])]
WITH_TOOLS += [turn("tool", "rain", tool_call_id="1"), TEA[1]]


def sharegpt(*turns):
    return [{"from": role, "value": value} for role, value in turns]


def test_every_spelling_of_a_conversation_gives_the_same_example():
    start()
    _, tea = shown([{"messages": TEA}])
    assert tea.endswith(
        "assistant\n[Yes.<|im_end|>]\n<|im_start|>user\nMilk?<|im_end|>\n<|im_start|>assistant\n[No.<|im_end|>]"
    )
    parts = [
        message | {"content": [{"type": "text", "text": message["content"]}], "tool_calls": None} for message in TEA
    ]
    spellings = [
        {"id": 3, "conversations": sharegpt(("human", "Tea?"), ("gpt", "Yes."), ("Human", "Milk?"), ("gpt", "No."))},
        {"prompt": "Tea?", "messages": [*parts, turn("user", "unanswered")], "tools": []},
        {"prompt": TEA[:1], "completion": TEA[1:]},
        {"prompt": "Tea?", "dialog": TEA, "system": ""},
    ]
    for row in spellings:
        assert shown([row])[1] == tea, row
    assert shown([{"prompt": "Tea?", "chosen": TEA, "rejected": TEA[:2]}], "data.target_column=chosen")[1] == tea
    with open("chats.csv", "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([["messages"], [TEA]])
    assert shown(None, name="chats.csv")[1] == tea

    last_only = tea.replace("[Yes.<|im_end|>]", "Yes.<|im_end|>")
    assert shown([{"prompt": TEA[:3], "completion": "No."}])[1] == last_only
    assert shown([{"messages": [TEA[0], TEA[1] | {"weight": 0}, *TEA[2:]]}])[1] == last_only
    assert shown([{"instruction": "Tea?", "output": "Yes."}])[1] == tea[: tea.index("]") + 1]
    assert shown([{"question": "Tea?", "answer": "Yes."}], "data.chat_template=none")[1].endswith("[Yes.</s>]")

    _, called = shown([{"messages": WITH_TOOLS, "tools": TOOLS}], "model.name=start")
    turns = ("human", "Tea?"), ("function_call", json.dumps(CALL)), ("observation", "rain"), ("gpt", "Yes.")
    row = {"conversations": sharegpt(*turns), "system": "Be brief.", "tools": json.dumps([TOOLS[0]["function"]])}
    assert shown([row])[1] == called


def test_tools_become_text_for_a_template_that_would_drop_them():
    start("smollm2", positions=2048)
    _, text = shown([{"messages": WITH_TOOLS, "tools": TOOLS}])
    assert f"Be brief.\n<tool>\n{json.dumps(TOOLS[0]['function'], ensure_ascii=False)}\n</tool><|im_end|>" in text
    assert f"[<tool_call>\n{json.dumps(CALL)}\n</tool_call><|im_end|>]\n<|im_start|>user\n<tool_response>\nrain" in text


def test_bad_conversations_are_named_by_their_line():
    start("gemma3")
    problems = {
        'message 2 of "messages": its role "narrator" is not': [TEA[0], turn("narrator", "x")],
        'message 1 of "messages": it is empty': [{"role": "user", "text": "Tea?"}, TEA[1]],
        "no reply of the assistant's": TEA[:1],
        "message 2, the assistant's, is empty": [TEA[0], turn("assistant", " ")],
        'a part of type "image"': [turn("user", [{"type": "image"}]), TEA[1]],
        "roles must alternate": [TEA[0], *TEA],
        "more than 1000 messages": TEA * 251,
    }
    for problem, messages in problems.items():
        write_rows([{"messages": TEA}, {"messages": messages}])
        said = refusal(*TRAIN, "out=run")
        assert "chats.jsonl, line 2: " in said and problem in said and not Path("run/checkpoints").exists()
    write_rows([{"prompt": "Tea?", "chosen": TEA, "rejected": TEA}])
    assert "data.target_column names" in refusal(*TRAIN, "out=run")


@pytest.mark.parametrize("template", ["mistral", "qwen3"])
def test_a_long_conversation_becomes_its_longest_beginning_that_fits(template):
    """Both templates word the last turn differently, so cutting the ids would not do."""
    _, tokenizer = start(template)
    messages = [turn("system", "Be brief."), *TEA * 3]
    write_rows([{"messages": messages}])
    beginnings = [tokenizer.apply_chat_template(messages[:count], tokenize=False).rstrip() for count in range(3, 14, 2)]
    for text in beginnings[::2]:
        found, kept = shown(None, f"data.max_seq_len={len(tokenizer.encode(text)) + 3}")
        assert [c for c in kept if c not in "[]"] == [c for c in text if c not in "[]"] and found["cut_sources"] == 1
    assert shown(None)[0]["cut_sources"] == 0
    for length in range(2, 40, 6):
        words = ["task=ft", *TRAIN[1:], f"data.max_seq_len={length}", "data.valid=none"]
        [[example]] = fed_batches("train", 1, *words)
        assert example["source"] and example["target"] and len(example["source"] + example["target"]) <= length


@pytest.mark.parametrize(("template", "words"), [("smollm2", []), (None, ["lora.rank=2"])])
def test_a_stopped_run_ends_the_same_and_its_model_stops_at_the_end_of_a_turn(template, words):
    _, tokenizer = start(template)
    random = Random(1)
    write_rows([*(random_conversation(random) for _ in range(30)), {"question": "Tea?", "answer": "Yes."}])
    words = [*TRAIN, *words, "optim.total_steps=6"]
    pawl(*words, "out=whole")
    pawl(*words, "out=stopped", "stop.step=3")
    pawl(*words, "out=stopped")
    assert files_of("stopped/model") == files_of("whole/model")
    (result,) = pawl_json("eval", "whole")
    assert result["loss"] == pytest.approx(min(record["loss"] for record in logged("whole", "eval")))
    saved = AutoTokenizer.from_pretrained("whole/model").apply_chat_template(TEA[:2], tokenize=False)
    if template:
        ends = GenerationConfig.from_pretrained("whole/model").eos_token_id
        assert tokenizer.convert_ids_to_tokens(ends) == ["</s>", "<|im_end|>"]
    else:
        assert saved == "<s>User:\nTea?\nAssistant:\nYes.</s>\n"


def test_a_t5_gets_a_pair_for_each_reply_and_whole_conversations_are_held_out():
    write_text()
    pawl(*ON_TEXT, "optim.total_steps=2", "out=start")
    words = [f"{a}{b}" for a in "abcde" for b in "fghij"]
    write_rows(
        {"messages": [turn(m["role"], f"{word} {c}") for m, c in zip(TEA, "abcd", strict=True)]} for word in words
    )
    asked = ["task=ft", *TRAIN[1:], "optim.batch_size=99"]
    trained, held_out = (fed_batches(split, 1, *asked)[0] for split in ("train", "valid"))
    assert len(trained) + len(held_out) == 2 * len(words) and held_out
    for first, second in zip(held_out[::2], held_out[1::2], strict=True):
        word = first["prompt"].split()[0]
        assert (first["references"], second["prompt"], second["references"]) == (
            [f"{word} b"],
            f"{word} c",
            [f"{word} d"],
        )
    pawl(*TRAIN, "optim.total_steps=1", "out=run")
    tokenizer = AutoTokenizer.from_pretrained("run/model")
    history = [turn(m["role"], f"{word} {c}") for m, c in zip(TEA, "abc", strict=False)]
    prompt = tokenizer.apply_chat_template(history, add_generation_prompt=True, tokenize=False)
    assert (second["source"], second["target"]) == (tokenizer(prompt).input_ids, tokenizer(f"{word} d").input_ids)
    (reply,) = pawl_json("chat", "run", "generate.max_new_tokens=2", stdin=f"{word} a\n")
    assert reply["prompt_tokens"] == len(first["source"])


def test_chat_and_generate_reply_as_transformers_does_and_chat_reads_only_what_is_new():
    model, tokenizer = start("smollm2")
    ends = tokenizer.convert_tokens_to_ids(["</s>", "<|im_end|>"])
    words = ["start", "generate.max_new_tokens=6", "generate.system=Be brief."]
    lines = ["abc", "a dog", "hello", "", "abc"]
    replies = pawl_json("chat", *words, stdin="\n".join(lines))
    history, before = [turn("system", "Be brief.")], 0
    for line, reply in zip(lines[:3], replies, strict=False):
        history.append(turn("user", line))
        prompt = tokenizer.apply_chat_template(history, add_generation_prompt=True, return_dict=False)
        ids = greedy(model, prompt, 6, ends)
        assert (reply["text"], reply["prompt_tokens"]) == (tokenizer.decode(ids, skip_special_tokens=True), len(prompt))
        assert before <= reply["cached_tokens"] < len(prompt)
        row = json.dumps({"messages": [*history[1:], turn("assistant", "the answer")]})
        assert pawl_json("generate", *words, "generate.input=jsonl", stdin=row)[0]["ids"] == ids
        history.append(turn("assistant", reply["text"]))
        before = len(prompt)
    assert replies[3]["text"] == replies[0]["text"] == pawl_json("generate", *words, "abc")[0]["text"]
    assert pawl("chat", *words, stdin="\n".join(lines)).stdout.split() == " ".join(r["text"] for r in replies).split()
    (bare,) = pawl_json("generate", *words[:2], "generate.template=none", "abc")
    assert bare["ids"] == greedy(model, tokenizer.encode("abc"), 6, ends[:1])


def test_chat_forgets_its_oldest_turns_when_the_positions_run_out():
    start("smollm2", positions=200)
    done = pawl("chat", "start", "generate.max_new_tokens=3", "--json", stdin="abc\n" * 9)
    lengths = [json.loads(line)["prompt_tokens"] for line in done.stdout.splitlines()]
    assert len(lengths) == 9 and max(lengths) <= 197
    assert done.stderr.count("oldest turns") == 1
    assert "only 200 positions" in refusal("chat", "start", stdin="中" * 99)


def test_labels_are_ranked_as_replies():
    model, tokenizer = start("qwen3")
    (answer,) = pawl_json("generate", "start", "abc", "data.labels=[dog,hello]")
    scores = []
    for label in ("dog", "hello"):
        exchange = [turn("user", "abc"), turn("assistant", label)]
        skip = len(tokenizer.apply_chat_template(exchange[:1], add_generation_prompt=True, return_dict=False))
        ids = torch.tensor(tokenizer.apply_chat_template(exchange, return_dict=False)[:-1])
        scores.append(
            -torch.nn.functional.cross_entropy(model(ids[None]).logits[0, skip - 1 : -1], ids[skip:], reduction="sum")
        )
    expected = torch.stack(scores).log_softmax(0).exp().tolist()
    assert list(answer["probabilities"].values()) == pytest.approx(expected, rel=1e-3)
