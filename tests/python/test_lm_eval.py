"""pawl.lm_eval, against the harness's own transformers back end on tasks from local files."""

from pathlib import Path

import pytest
import torch
import transformers
import yaml
from chat_models import chat_tokenizer
from text_models import CONFIGS, text_model, write_rows
from tiny_runs import sentences

TEMPLATE = "{% for m in messages %}<|start|>{{ m.content }}<|end|>{% endfor %}{{ '<|start|>' * add_generation_prompt }}"
MAX_LENGTH = 40  # less than the longer rows, whose contexts are cut and whose documents take several windows
ASKS = {"doc_to_text": "question", "doc_to_target": "answer"}
TASKS = {
    "choosing": {"output_type": "multiple_choice", **ASKS, "doc_to_choice": "choices", "doc_to_target": 1},
    "completing": {"output_type": "loglikelihood", **ASKS},
    "reading": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "question"},
    "writing": {"output_type": "generate_until", **ASKS, "generation_kwargs": {"until": ["e"], "max_gen_toks": 8}},
}


@pytest.fixture(autouse=True)
def tasks(monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # or it would report each load to the hub
    rows = [
        {"question": line[: 4 + 20 * i], "answer": line[-5:], "choices": line.split()[-3:]}
        for i, line in enumerate(sentences(5))
    ]
    write_rows("rows.jsonl", rows)
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": "rows.jsonl", "cache_dir": "cache"}}
    for name, task in TASKS.items():
        Path(f"{name}.yaml").write_text(yaml.dump({"task": name, "test_split": "train", **data, **task}))


def chat_model():
    """Unlike ByT5's, its tokenizer has no end token after each text."""
    chat_tokenizer("model", TEMPLATE)
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    sizes = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "rotary_dim": 4}
    torch.manual_seed(0)
    model = transformers.GPTJForCausalLM(transformers.GPTJConfig(**CONFIGS["gpt2"] | sizes)).eval()
    model.save_pretrained("model")
    return model, tokenizer


def leaves(value):
    if isinstance(value, dict):
        return leaves(sorted(value.items()))
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def roughly(value, tolerance):
    return [pytest.approx(leaf, rel=tolerance) if isinstance(leaf, float) else leaf for leaf in leaves(value)]


@pytest.mark.parametrize(("family", "chats"), [("gptj", False), ("gptj", True), ("t5", False)])
def test_scores_are_those_of_the_transformers_back_end(family, chats):
    from lm_eval import evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager
    from pawl.lm_eval import PawlLM

    model, tokenizer = text_model(family) if family == "t5" else chat_model()
    loaded = TaskManager(include_path=".", include_defaults=False).load(list(TASKS))
    ours, theirs = (
        evaluate(back_end, loaded, bootstrap_iters=0, apply_chat_template=chats)
        for back_end in (
            PawlLM("model", max_length=MAX_LENGTH, device="cuda:0", threads=1),
            HFLM(model, tokenizer=tokenizer, max_length=MAX_LENGTH),
        )
    )
    for name in TASKS:
        assert leaves(ours["results"][name]) == roughly(theirs["results"][name], 1e-4)
        responses = [[row["resps"] for row in side["samples"][name]] for side in (ours, theirs)]
        assert leaves(responses[0]) == roughly(responses[1], 1e-5) and any(leaves(responses[0]))


def test_a_stop_string_that_begins_in_the_prompt_does_not_count():
    from lm_eval.api.instance import Instance
    from pawl.lm_eval import PawlLM

    chat_model()
    back_end = PawlLM("model", threads=1)

    def answer(*until):
        options = {"until": list(until), "max_gen_toks": 8}
        return back_end.generate_until([Instance("generate_until", {}, ("abc =", options), 0)])[0]

    assert answer("=" + answer()[0]) == answer() and "=" not in answer()
