"""gpu_smollm2.py's peer: TRL's SFTTrainer at its quickest without flash-attn or Liger. Its entropy and accuracy metrics
have no switch; they come out of the kernel that computes its loss.

It prints a line of JSON once it has started, and another after the turn that each line of standard input gives it.

python bench/peer_trl.py packed|sorted|compiled... [--rehearse]
"""

import gc
import sys
import tempfile
import time
from typing import Any

import torch
import transformers
import trl
from datasets import Dataset, disable_progress_bars
from gpu import Job, Turns
from gpu_smollm2 import JOB, REHEARSAL, examples_of
from measure import Record
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer, pack_dataset

SIZES = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"]
PRESETS = {"llama-135m": [576, 1536, 30, 9, 3], "llama-tiny": [128, 256, 2, 4, 2]}


def fresh_model(job: Job) -> Any:
    config = LlamaConfig(
        **dict(zip(SIZES, PRESETS[job.preset], strict=True)),
        vocab_size=job.vocabulary,
        initializer_range=PRESETS[job.preset][0] ** -0.5,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=0,
        attn_implementation="sdpa",
    )
    return LlamaForCausalLM(config)


def batching(mode: str, job: Job) -> tuple[Any, Record]:
    """The examples, and the settings that make an epoch of them `timed_steps` batches with little padding."""
    examples = examples_of(job)
    if mode == "sorted":
        # What group_by_length comes to on a large data set. On one this small it would leave far more padding.
        dataset = Dataset.from_list(sorted(examples, key=lambda example: -len(example["input_ids"])))
        return dataset, {"train_sampling_strategy": "sequential", "per_device_train_batch_size": job.batch}
    # Best-fit packing splits no example, and a mask keeps those of a row from attending to each other.
    dataset = Dataset.from_list(examples)
    rows = len(pack_dataset(dataset, job.source, "bfd"))
    return dataset, {"packing": True, "per_device_train_batch_size": -(-rows // job.timed_steps)}


class EpochTimer(TrainerCallback):
    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu, self.started, self.seconds = on_gpu, 0.0, 0.0

    def now(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        self.started = self.now()

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.seconds = self.now() - self.started


def turn(mode: str, job: Job, on_gpu: bool, folder: str) -> Record:
    """Its memory is that of its own tensors alone, which favours it."""
    dataset, settings = batching(mode, job)
    config = SFTConfig(
        folder,
        **settings,
        max_length=job.source,
        num_train_epochs=2,
        use_cpu=not on_gpu,
        bf16=True,
        optim="adamw_torch_fused",
        learning_rate=5e-5,
        lr_scheduler_type="constant",
        max_grad_norm=1.0,
        gradient_checkpointing=False,
        torch_compile=mode == "compiled",
        logging_strategy="epoch",
        logging_nan_inf_filter=False,  # it waits for the GPU in every step
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    with torch.device(config.device):
        model = fresh_model(job)
    # The examples are ids already, so the tokenizer only names the padding.
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(WordLevel({"<eos>": 0}, "<eos>")), eos_token="<eos>")
    timer = EpochTimer(on_gpu)
    trainer = SFTTrainer(model, config, train_dataset=dataset, processing_class=tokenizer, callbacks=[timer])
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    loss = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry][-1]
    return {"seconds": [timer.seconds], "peak_bytes": torch.cuda.max_memory_allocated() if on_gpu else 0, "loss": loss}


def main() -> None:
    rehearse, turns = "--rehearse" in sys.argv, Turns()
    disable_progress_bars()
    torch.set_float32_matmul_precision("high")
    answer: Record = {module.__name__: module.__version__ for module in (trl, transformers, torch)}
    for mode in (word for word in sys.argv[1:] if word != "--rehearse"):
        turns.answer_then_wait(answer)
        with tempfile.TemporaryDirectory() as folder:
            answer = turn(mode, REHEARSAL if rehearse else JOB, not rehearse, folder)
        gc.collect()
        torch.cuda.empty_cache()
    turns.answer_then_wait(answer)


if __name__ == "__main__":
    main()
