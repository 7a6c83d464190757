"""pawl as a model of lm-evaluation-harness.

    python -m pawl.lm_eval --model pawl --model_args pretrained=runs/mine --tasks lambada_openai

As in the harness's other back ends, transformers' tokenizer makes the ids, so that the scores are comparable with
theirs. That needs no PyTorch.
"""

import itertools
import json
import os
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text, resolve_max_length
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from transformers import AutoTokenizer

from ._model import Model, load
from ._settings import Path

MAX_NEW_TOKENS = 256  # the harness's default


@register_model("pawl")  # type: ignore[untyped-decorator]
class PawlLM(TemplateLM):  # type: ignore[misc]
    """`pretrained` is a Model or what pawl.load() takes, and `settings` are that function's, such as dtype="q8_0"."""

    def __init__(
        self,
        pretrained: Model | Path,
        tokenizer: str | None = None,
        max_length: int | None = None,
        add_bos_token: bool | None = None,
        device: str | None = None,
        batch_size: object = None,  # pawl chooses its own
        max_batch_size: object = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        # The harness passes cuda:0 unless it is told otherwise, even where there is no GPU.
        settings["device"] = None if (device or "").startswith("cuda") else device
        self.model = pretrained if isinstance(pretrained, Model) else load(pretrained, settings)
        self.tokenizer = AutoTokenizer.from_pretrained(tokenizer or settings.get("model.tokenizer", self.model.folder))
        self.backend = "seq2seq" if self.model.config.get("is_encoder_decoder") else "causal"
        self.max_length: int = max_length or resolve_max_length(SimpleNamespace(**self.model.config), self.tokenizer)
        self.add_bos_token = add_bos_token

    @property
    def eot_token_id(self) -> int:
        return int(self.tokenizer.eos_token_id)

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id if self.tokenizer.bos_token_id is None else int(self.tokenizer.bos_token_id)

    @property
    def tokenizer_name(self) -> str:
        return self.model.name.replace(os.sep, "__")

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        if add_special_tokens is None:
            has_prefix = string.startswith(self.tokenizer.decode(self.prefix_token_id))
            add_special_tokens = not has_prefix and self.add_bos_token is not False
        return list(self.tokenizer.encode(string, add_special_tokens=add_special_tokens))

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        options = {"add_generation_prompt": add_generation_prompt, "continue_final_message": not add_generation_prompt}
        return str(self.tokenizer.apply_chat_template(chat_history, tokenize=False, **options))

    def _loglikelihood_tokens(
        self, requests: list[tuple[tuple[str, str], list[int], list[int]]], **_: Any
    ) -> list[tuple[float, bool]]:
        scores = self._score([(context, continuation) for _, context, continuation in requests])
        for (texts, *_ids), score in zip(requests, scores, strict=True):
            self.cache_hook.add_partial("loglikelihood", texts, score)
        return scores

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> list[float]:
        def windows_of(text: str) -> list[tuple[list[int], list[int]]]:
            windows = get_rolling_token_windows(self.tok_encode(text), self.prefix_token_id, self.max_length, 1)
            return list(map(make_disjoint_window, windows))

        documents = [windows_of(*request.args) for request in requests]
        scores = (score for score, _ in self._score([window for windows in documents for window in windows]))
        totals = [sum(itertools.islice(scores, len(windows)), 0.0) for windows in documents]
        for request, total in zip(requests, totals, strict=True):
            self.cache_hook.add_partial("loglikelihood_rolling", request.args, total)
        return totals

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        groups: dict[str, list[int]] = {}
        for index, request in enumerate(requests):
            groups.setdefault(json.dumps(request.args[1], sort_keys=True), []).append(index)
        texts = [""] * len(requests)
        for options, indices in groups.items():
            answers = self._generate([requests[index].args[0] for index in indices], json.loads(options))
            for index, text in zip(indices, answers, strict=True):
                texts[index] = text
                self.cache_hook.add_partial("generate_until", requests[index].args, text)
        return texts

    def _score(self, pairs: list[tuple[list[int], list[int]]]) -> list[tuple[float, bool]]:
        """A context that is too long loses its beginning."""
        continuations = [continuation for _, continuation in pairs]
        longest = max(map(len, continuations), default=0)
        if longest > self.max_length:
            raise ValueError(f"a continuation has {longest} tokens, and max_length is {self.max_length}")
        contexts = [
            context[-(self.max_length + 1 - len(continuation) if self.backend == "causal" else self.max_length) :]
            for context, continuation in pairs
        ]
        sums, are_greedy = self.model.log_likelihoods(contexts, continuations)
        return list(zip(sums.tolist(), are_greedy.tolist(), strict=True))

    def _generate(self, contexts: list[str], given: dict[str, Any]) -> list[str]:
        options = dict(normalize_gen_kwargs(given, MAX_NEW_TOKENS))
        until = [text for text in options.pop("until") if text]
        most = options.pop("max_gen_toks")
        if options.pop("do_sample"):
            options.setdefault("temperature", 1.0)
        else:  # in pawl, any of these turns sampling on
            options |= {"temperature": 0, "top_k": None, "top_p": None, "min_p": None}
        room = self.max_length - (most if self.backend == "causal" else 0)
        if room < 1:
            raise ValueError(f"max_gen_toks leaves no room for a prompt, since max_length is {self.max_length}")
        prompts = [self.tok_encode(context)[-room:] for context in contexts]
        # The transformers back end adds the prompt's length to the limit, even where the decoder does not read it.
        limits = [most if self.backend == "causal" else most + len(prompt) - 1 for prompt in prompts]
        options |= {"max_new_tokens": max(limits), "template": "none", "labels": "none"}

        def complete(indices: Iterable[int], stop_strings: list[str] | None) -> dict[int, dict[str, Any]]:
            rows = {index: {"input_ids": prompts[index]} for index in indices}
            answers = self.model.complete(rows.values(), stop_strings=stop_strings, **options)
            return dict(zip(rows, answers, strict=True))

        def text_of(ids: list[int]) -> str:
            return str(self.tokenizer.decode(ids, skip_special_tokens=True))

        def stopped_early(answer: dict[str, Any]) -> bool:
            """pawl also stops at a string that begins in the prompt, and the harness does not."""
            has_ended = answer["finish_reason"] != "stop" or answer["ids"][-1] in self.tokenizer.all_special_ids
            return not has_ended and not any(text in text_of(answer["ids"]) for text in until)

        answers = complete(range(len(prompts)), until or None)
        answers |= complete([index for index, answer in answers.items() if stopped_early(answer)], None)
        texts = (text_of(answer["ids"][: limits[index]]) for index, answer in answers.items())
        return [postprocess_generated_text(text, until, None) for text in texts]


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
