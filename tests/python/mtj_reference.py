"""mesh-transformer-jax's files and its training step, from their descriptions alone. Nothing here merges shards:
the model runs on them as they are, and is trained as they are."""

import json
import math
import struct
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional


def config_of(layers, shards, heads, **changes):
    model = {"layers": layers, "d_model": 6 * heads, "n_heads": heads, "n_vocab": 13 * shards, "seq": 7}
    variant = {"norm": "layernorm", "pe": "rotary", "pe_rotary_dims": 4}
    batch = {"cores_per_replica": shards, "tpu_size": 2 * shards, "per_replica_batch": 1}
    schedule = {"warmup_steps": 3, "anneal_steps": 4, "lr": 0.01, "end_lr": 0.002, "total_steps": 9}
    rest = {"gradient_accumulation_steps": 2, "weight_decay": 0.5, "train_set": "run.index", "val_set": {}}
    return model | variant | batch | schedule | rest | changes


def random_parameters(config, random):
    """{(module, leaf): [shards, ...]}, under names that sort as Haiku's do."""
    shards, d = config["cores_per_replica"], config["d_model"]
    part, rows = d // shards, config["n_vocab"] // shards
    norm = {"norm/offset": (d,), "norm/scale": (d,)}
    layer = {"0/w": (d, part), "1/w": (d, part), "2/w": (d, part), "3/w": (part, d)}
    layer |= {"4/b": (4 * part,), "4/w": (d, 4 * part), "5/b": (d,), "5/w": (4 * part, d)} | norm
    modules = {f"layer_{i}": layer for i in range(config["layers"])}
    modules |= {"embedding": {"b": (d,), "w": (rows, d)}, "projection": {"b": (rows,), "w": (d, rows)} | norm}
    return {
        (module, leaf): random.normal(leaf == "norm/scale", 0.2, (shards, *shape)).astype(np.float32)
        for module, leaves in sorted(modules.items())
        for leaf, shape in leaves.items()
    }


def rounded(array, kind):
    """The array as it is stored in `kind`, and the values that this stands for."""
    if kind == "bf16":
        bits = (array.view(np.uint32) >> 16).astype(np.uint16)
        return bits.view("V2"), (bits.astype(np.uint32) << 16).view(np.float32)
    return array.astype(kind), array.astype(kind).astype(np.float32)


def write_step(folder, arrays, shards):
    """`arrays` have a shard axis, or are counts."""
    for shard in range(shards):
        (Path(folder) / f"shard_{shard}").mkdir(parents=True)
        for file, places in enumerate(np.array_split(range(len(arrays)), 16)):
            own = [np.int32(arrays[i]) if np.isscalar(arrays[i]) else arrays[i][shard] for i in places]
            np.savez(Path(folder) / f"shard_{shard}" / f"{file}.npz", *own)


def read_step(folder, shards):
    def arrays_of(shard):
        files = (np.load(Path(folder) / f"shard_{shard}" / f"{file}.npz") for file in range(16))
        return [file[name] for file in files for name in file]

    return [np.stack(parts) for parts in zip(*map(arrays_of, range(shards)), strict=True)]


def logits_of(config, parameters, ids):
    def norm(x, module):
        scale, offset = parameters[module, "norm/scale"][0], parameters[module, "norm/offset"][0]
        return functional.layer_norm(x, x.shape[-1:], scale, offset, 1e-5)

    def heads_of(x):  # [shard, row, head, position, value]
        return x.unflatten(-1, (-1, config["d_model"] // config["n_heads"])).transpose(2, 3)

    def turn(x):
        turned = config["pe_rotary_dims"]
        angles = torch.arange(ids.shape[1])[:, None] * 10000 ** (-torch.arange(0, turned, 2).double() / turned)
        pairs = torch.complex(x[..., 0:turned:2], x[..., 1:turned:2]) * torch.polar(torch.ones_like(angles), angles)
        return torch.cat([torch.view_as_real(pairs).flatten(-2), x[..., turned:]], -1)

    x = parameters["embedding", "w"].flatten(0, 1)[ids] + parameters["embedding", "b"].sum(0)
    for i in range(config["layers"]):
        p = {leaf: value[:, None] for (module, leaf), value in parameters.items() if module == f"layer_{i}"}
        h = norm(x, f"layer_{i}")
        q, v, k = (heads_of(h @ p[f"{n}/w"]) for n in range(3))
        attended = functional.scaled_dot_product_attention(turn(q), turn(k), v, is_causal=True)
        hidden = functional.gelu(h @ p["4/w"] + p["4/b"][:, None], approximate="tanh")
        x = x + (attended.transpose(2, 3).flatten(-2) @ p["3/w"] + hidden @ p["5/w"] + p["5/b"][:, None]).sum(0)
    parts = (
        norm(x, "projection") @ parameters["projection", "w"][:, None] + parameters["projection", "b"][:, None, None]
    )
    return torch.cat(list(parts), -1)


def in_torch(parameters):
    return {key: torch.tensor(value, dtype=torch.float64, requires_grad=True) for key, value in parameters.items()}


class Trainer:
    def __init__(self, config, parameters):
        self.config, self.parameters = config, in_torch(parameters)
        self.means, self.squares = ([torch.zeros_like(w) for w in self.parameters.values()] for _ in range(2))
        self.updates = self.schedule_step = 0

    def rate(self):
        c, done = self.config, self.schedule_step
        annealed = min(max(done - c["warmup_steps"], 0) / c["anneal_steps"], 1)
        fall = (c["lr"] - c["end_lr"]) * (1 - math.cos(math.pi * annealed)) / 2
        return c["lr"] * min(done / c["warmup_steps"], 1) - fall

    def step(self, records):
        """Returns the loss and the gradient's norm."""
        ids, weights = torch.tensor(records), list(self.parameters.values())
        logits = logits_of(self.config, self.parameters, ids[:, :-1])
        z = logits.logsumexp(-1) - logits.max(-1).values.detach()
        loss = functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten()) + 1e-4 * z.square().mean()
        gradients = torch.autograd.grad(loss, weights)
        norm = math.sqrt(sum(g.square().sum() for g in gradients))
        self.updates += 1
        with torch.no_grad():
            for w, g, m, v in zip(weights, gradients, self.means, self.squares, strict=True):
                m.lerp_(g / max(norm, 1), 0.1)
                v.lerp_((g / max(norm, 1)).square(), 0.001)
                step = m / (1 - 0.9**self.updates) / ((v / (1 - 0.999**self.updates)).sqrt() + 1e-8)
                w -= self.rate() * (step + self.config["weight_decay"] * w * (w.dim() > 2))
        self.schedule_step += 1
        return loss.item(), norm

    def save(self, run, step, used, last_batch):
        groups = (self.means, self.squares, self.parameters.values())
        m, v, w = ([tensor.detach().float().numpy() for tensor in group] for group in groups)
        arrays = [self.updates, *m, *v, self.schedule_step, *w, self.updates]
        write_step(Path(run) / f"step_{step}", arrays, self.config["cores_per_replica"])
        aux = {step: {"train_loader": {"used": used, "file_idx": last_batch}}}
        (Path(run) / "meta.json").write_text(json.dumps({"step": step, "checkpoints": [step], "aux": aux}))


def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def tfrecords(records, name=b"text", packed=True):
    def frame(ids):
        values = field(1, b"".join(map(varint, ids))) if packed else b"".join(b"\x08" + varint(i) for i in ids)
        example = field(1, field(1, field(1, name) + field(2, field(3, values))))
        length = struct.pack("<Q", len(example))
        return length + checksum(length) + example + checksum(example)

    return b"".join(map(frame, records))
