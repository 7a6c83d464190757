"""Writes release/, a tiny TAPAS for SQA laid out as the original's releases are, with TensorFlow's own Saver.

Run it by hand where tensorflow-cpu is installed; the tests need only its output. Each variable's values follow from
its name and shape (see values()), so the tests know them without TensorFlow.
"""

import json
import string
import zlib
from pathlib import Path

import numpy as np

WIDTH, INNER, POSITIONS, TYPES = 8, 12, 512, [3, 256, 256, 2, 256, 256, 10]
CHARACTERS = string.ascii_lowercase + string.digits
WORDS = ["[PAD]", "[EMPTY]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "?", *CHARACTERS, *("##" + c for c in CHARACTERS)]


def shapes():
    tables = {"word_embeddings": len(WORDS), "position_embeddings": POSITIONS}
    tables |= {f"token_type_embeddings_{i}": rows for i, rows in enumerate(TYPES)}
    found = {f"bert/embeddings/{name}": (rows, WIDTH) for name, rows in tables.items()}
    layer = "bert/encoder/layer_0/"
    dense = {
        f"{layer}attention/{name}": (WIDTH, WIDTH) for name in ["self/query", "self/key", "self/value", "output/dense"]
    }
    dense |= {layer + "intermediate/dense": (WIDTH, INNER), layer + "output/dense": (INNER, WIDTH)}
    for name, shape in (dense | {"bert/pooler/dense": (WIDTH, WIDTH)}).items():
        found |= {f"{name}/kernel": shape, f"{name}/bias": shape[1:]}
    for name in ["bert/embeddings/", layer + "attention/output/", layer + "output/"]:
        found |= {f"{name}LayerNorm/gamma": (WIDTH,), f"{name}LayerNorm/beta": (WIDTH,)}
    for name in ["output", "column_output"]:
        found |= {f"{name}_weights": (WIDTH,), f"{name}_bias": ()}
    return found


def values(name, shape):
    noise = np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.2, shape)
    return np.asarray(noise + name.endswith("gamma"), np.float32)


def main():
    import tensorflow.compat.v1 as tf

    folder = Path(__file__).parent / "release"
    folder.mkdir(exist_ok=True)
    with tf.Graph().as_default(), tf.Session() as session:
        for name, shape in shapes().items():
            # The embeddings' slots would triple the size of the files.
            for slot in [""] if "embeddings" in name else ["", "/adam_m", "/adam_v"]:
                tf.get_variable(name + slot, initializer=values(name + slot, shape))
        step = tf.train.get_or_create_global_step()
        session.run(tf.global_variables_initializer())
        session.run(step.assign(200_000))
        tf.train.Saver().save(session, str(folder / "model.ckpt"), write_meta_graph=False, write_state=False)
    config = {
        "vocab_size": len(WORDS),
        "hidden_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": INNER,
        "hidden_act": "gelu",
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.1,
        "max_position_embeddings": POSITIONS,
        "type_vocab_size": TYPES,
        "initializer_range": 0.02,
    }
    (folder / "bert_config.json").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")


if __name__ == "__main__":
    main()
