"""Tokenizer folders in the layouts of the hub's T5 family, with small vocabularies trained here by the references."""

import io
import json
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2 as proto
from tokenizers import ByteLevelBPETokenizer

T5_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}


def write(folder, **files):
    """write(folder, tokenizer_config={...}) makes folder/tokenizer_config.json."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for stem, contents in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(contents))
    return folder


def sentinel_names(count):
    return [f"<extra_id_{i}>" for i in range(count)]


def train_spiece(folder, lines, marked_sentinels=0, **options):
    """`marked_sentinels` are appended as mT5 has them: pieces of the model, with a word mark."""
    trained = io.BytesIO()
    options = {"vocab_size": 1200, "hard_vocab_limit": False, "minloglevel": 3, "num_threads": 1, **options}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=trained, **options)
    model = proto.ModelProto.FromString(trained.getvalue())
    for name in reversed(sentinel_names(marked_sentinels)):
        model.pieces.add(piece="▁" + name, score=0, type=proto.ModelProto.SentencePiece.USER_DEFINED)
    (write(folder) / "spiece.model").write_bytes(model.SerializeToString())
    return Path(folder)


def t5_v1_1(folder, lines):
    names = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    names["additional_special_tokens"] = sentinel_names(100)
    write(folder, config={"model_type": "t5"}, tokenizer_config={**names, "extra_ids": 100}, special_tokens_map=names)
    return train_spiece(folder, lines, **T5_IDS)


def mt5(folder, lines):
    config = {"model_type": "mt5", "tokenizer_class": "T5Tokenizer"}
    write(folder, config=config, tokenizer_config={"extra_ids": 0, "additional_special_tokens": None})
    return train_spiece(folder, lines, marked_sentinels=100, **T5_IDS)


def umt5(folder, lines):
    """Its unknown piece is 3, and it spells unknown characters in bytes."""
    write(folder, config={"model_type": "umt5"}, tokenizer_config={"tokenizer_class": "T5Tokenizer", "extra_ids": 300})
    options = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "byte_fallback": True}
    return train_spiece(folder, lines, character_coverage=0.99, **options)


def byt5(folder):
    config = {"tokenizer_class": "ByT5Tokenizer", "extra_ids": 125, "additional_special_tokens": sentinel_names(125)}
    return write(folder, config={"model_type": "t5", "tokenizer_class": "ByT5Tokenizer"}, tokenizer_config=config)


def codet5(folder, lines):
    def added(text, lstrip=False):
        return {"content": text, "single_word": False, "lstrip": lstrip, "rstrip": False, "normalized": True}

    bpe = ByteLevelBPETokenizer()
    specials = ["<pad>", "<s>", "</s>", "<unk>", "<mask>"]
    bpe.train_from_iterator(lines, vocab_size=1200, special_tokens=specials, show_progress=False)
    bpe.save_model(str(write(folder)))
    vocab = bpe.get_vocab()
    for name in reversed(sentinel_names(100)):
        vocab[name] = len(vocab)
    roles = {"pad": "<pad>", "bos": "<s>", "cls": "<s>", "eos": "</s>", "sep": "</s>", "unk": "<unk>"}
    names = {f"{role}_token": added(text) for role, text in roles.items()} | {"mask_token": added("<mask>", True)}
    config = {key: {**token, "__type": "AddedToken"} for key, token in names.items()}
    config |= {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": False, "model_max_length": 512}
    names["additional_special_tokens"] = [added(name, lstrip=True) for name in reversed(sentinel_names(100))]
    files = {"tokenizer_config": config, "special_tokens_map": names, "added_tokens": {}, "vocab": vocab}
    return write(folder, config={"model_type": "t5"}, **files)
