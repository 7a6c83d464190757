"""The step API as a torch.autograd.Function, so that your own modules and losses join a pawl model.

    trainer = Trainer(encoder, model="google/flan-t5-small", out="runs/mine")
    trainer(inputs_embeds=encoder(audio), labels=labels).loss.backward()
    trainer.update()

pawl holds the activations of one pass, and needs the loss's gradient before that pass begins, since it never stores the
logits. So backward() repeats the forward pass, with the same dropout, if another has run since or if the gradient is
not the last one again.
"""

import ctypes
import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_double, c_void_p
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import _console
from ._calls import Call
from ._ffi import Batch, InputError, Listener, decoded, encoded, lib, strings
from ._model import Handle, Model
from ._settings import Settings, flattened, words
from ._wording import Wording

# pawl.h's hooks, in its order. Those that can be fed are also members of its batch.
HOOKS = ("encoder_embeddings", "encoder_states", "decoder_embeddings", "decoder_states")
NO_ID = -1  # a token that has only the embedding that you give it
NO_LABEL = -100


@dataclass(frozen=True)
class Output:
    """States come after the last norm, and are zero at padding. A member is None if that part did not run."""

    loss: Tensor | None
    last_hidden_state: Tensor | None
    encoder_last_hidden_state: Tensor | None


@dataclass
class _Pass:
    arrays: dict[str, Tensor]  # the members of a pawl_batch
    states: dict[str, int]  # the hooks to read, and their numbers of tokens
    step: int
    first_example: int
    weight: float  # the loss's gradient, as last assumed
    freezes_weights: bool = False

    @property
    def examples(self) -> int:
        return len(self.arrays.get("encoder_lengths", self.arrays.get("decoder_lengths", ())))


@dataclass
class _Shared:
    """A tensor of the caller's module, and the arrays through which pawl updates and saves it."""

    tensor: Tensor
    values: Tensor
    gradient: Tensor


def _for_pawl(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return tensor.detach().to("cpu", dtype).contiguous()


class _Stack:
    """The inputs of the encoder or the decoder, from a padded batch to examples that lie end to end, and back."""

    def __init__(self, name: str, mask: Tensor | None, width: int, **padded: Tensor | None) -> None:
        self.name = name
        given = {member: tensor for member, tensor in padded.items() if tensor is not None}
        for member, tensor in (given | {"the mask": mask}).items():
            if not isinstance(tensor, Tensor | None):
                raise TypeError(f"{member} must be a tensor, not a {type(tensor).__name__}")
        first = next(iter(given.values()))
        self.mask = torch.ones(first.shape[:2], dtype=torch.bool) if mask is None else mask.cpu() != 0
        if self.mask.dim() != 2:
            raise InputError(f"the {name} takes [batch, length] tokens, not {list(self.mask.shape)}")
        if not self.mask.any(1).all():
            raise InputError(f"an example has no tokens for the {name}")
        self.arrays = {f"{name}_lengths": self.mask.sum(1).int()}
        self.fed: dict[str, Tensor] = {}
        for member, tensor in given.items():
            shape = [*self.mask.shape, *[width] * (member in HOOKS)]
            if list(tensor.shape) != shape or tensor.is_floating_point() != (member in HOOKS):
                kind = "floats" if member in HOOKS else "integers"
                raise InputError(f"{member} must be {shape} {kind}, not {list(tensor.shape)} of {tensor.dtype}")
            tokens = tensor.cpu()[self.mask]
            if member in HOOKS:
                self.fed[member] = tokens.float()
                self.arrays[member] = _for_pawl(tokens)
            else:  # an id beyond 32 bits must not wrap round to a valid one
                self.arrays[member] = _for_pawl(tokens.long().clamp(-(2**31), 2**31 - 1), torch.int32)

    def padded(self, states: Tensor) -> Tensor:
        return states.new_zeros(*self.mask.shape, states.shape[1]).index_put((self.mask,), states)


class _Step(torch.autograd.Function):  # type: ignore[misc]
    """From the fed tensors to the loss and the states. Going back also adds to the gradients of pawl's weights."""

    @staticmethod
    def forward(ctx: Any, trainer: "Trainer", run: _Pass, _weights: Tensor, *_fed: Tensor) -> tuple[Tensor, ...]:
        ctx.trainer, ctx.run = trainer, run
        return trainer._forward(run, trains=True)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, loss: Tensor, *states: Tensor) -> tuple[Tensor | None, ...]:
        # False under torch.autograd.grad() and backward(inputs=...), where needs_input_grad stays True.
        wants_weights = torch._C._will_engine_execute_node(ctx.next_functions[0][0])
        return None, None, None, *ctx.trainer._backward(ctx.run, loss.item(), states, not wants_weights)


def _load(settings: Any, listener: Any) -> tuple[c_void_p, Handle]:
    """`listener` hears of the loading, and the later messages are logged."""
    trainer, is_loaded = c_void_p(), False

    @Listener
    def listen(context: int | None, event: Any) -> int:
        if not is_loaded:
            return int(listener(context, event))
        _console.log(event.contents.kind, Wording()(decoded(event.contents.text)))
        return 0

    def close(_: c_void_p, _keeps_alive: object = listen) -> None:
        lib.pawl_trainer_close(trainer)

    lib.pawl_trainer_load(settings, listen, None, byref(trainer))
    is_loaded, listener = True, None  # which would keep its call, and so the trainer, alive
    return trainer, Handle(c_void_p(lib.pawl_trainer_model(trainer)), close)


class Trainer:
    """A model with its optimizer, schedule and run folder. With `out`, it continues from the newest checkpoint there.

    It takes the model.*, lora.* and optim.* settings of `pawl train task=ft`, and has its defaults, with the dropout of
    config.json. The parameters of `module` that require gradients are clipped, updated, saved and restored with the
    model's, and its buffers are saved and restored.
    """

    def __init__(
        self,
        settings: Settings | torch.nn.Module | None = None,
        module: torch.nn.Module | None = None,
        **overrides: Any,
    ) -> None:
        if isinstance(settings, torch.nn.Module) and module is None:
            settings, module = None, settings
        keys = flattened(settings, overrides)
        self._trainer, self._handle = Call(functools.partial(_load, strings(words(keys)))).wait()
        self.model = Model(str(keys.get("model.name", keys.get("out"))), self._handle)  # as it is at each moment
        self._shared: list[_Shared] = []
        self._held: _Pass | None = None  # the pass whose activations pawl has
        self._weight = 1.0
        self._examples = 0  # in this step's forward passes
        try:
            self._share(torch.nn.Module() if module is None else module)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """It does not save."""
        self._handle.close()

    @property
    def step(self) -> int:
        """The updates made so far in this run."""
        with self._locked() as trainer:
            return int(lib.pawl_trainer_step(trainer))

    def __call__(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        encoder_hidden_states: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
    ) -> Output:
        """The forward pass of the transformers model, with dropout unless it is under torch.no_grad().

        Ids and embeddings may come together, and are then added. `encoder_hidden_states` take the encoder's place.
        """
        encoder = {"encoder_ids": input_ids, "encoder_embeddings": inputs_embeds}
        encoder["encoder_states"] = encoder_hidden_states
        decoder = {"decoder_ids": decoder_input_ids, "decoder_embeddings": decoder_inputs_embeds, "labels": labels}
        if not self.model.config.get("is_encoder_decoder"):
            if any(x is not None for x in (encoder_hidden_states, decoder_input_ids, decoder_inputs_embeds)):
                raise InputError("a decoder-only model takes only input_ids, inputs_embeds, attention_mask and labels")
            decoder = {"decoder_ids": input_ids, "decoder_embeddings": inputs_embeds}
            decoder["labels"] = None if labels is None else _next_tokens(labels, attention_mask)
            encoder, decoder_attention_mask = {}, attention_mask
        if input_ids is None and inputs_embeds is None and encoder_hidden_states is None:
            raise InputError("the model needs input_ids, inputs_embeds or encoder_hidden_states")

        inputs = ("encoder", attention_mask, encoder), ("decoder", decoder_attention_mask, decoder)
        stacks = [
            _Stack(name, mask, self.model.width, **members)
            for name, mask, members in inputs
            if any(tensor is not None for tensor in members.values())
        ]
        loss, *states = self._run(stacks)
        padded = {stack.name: stack.padded(rows) for stack, rows in zip(stacks, states, strict=True)}
        return Output(None if labels is None else loss, padded.get("decoder"), padded.get("encoder"))

    def update(self) -> float:
        """Clips, steps the optimizer and the schedule, and zeroes the gradients. Returns their norm before clipping."""
        norm = c_double()
        with self._locked() as trainer, torch.no_grad():
            self._seek(trainer, 0)
            for shared in self._shared:
                shared.values.copy_(shared.tensor)
                if shared.tensor.grad is not None:
                    shared.gradient.copy_(shared.tensor.grad)
            lib.pawl_update(trainer, byref(norm))
            for shared in self._shared:
                if shared.tensor.requires_grad:
                    shared.tensor.copy_(shared.values)
                    shared.tensor.grad = None
            self._examples = 0
        return norm.value

    def save(self) -> None:
        """Adds a checkpoint of the last update to `out`, and at optim.total_steps the finished model too."""
        with self._locked() as trainer:
            lib.pawl_trainer_save(trainer)

    @contextmanager
    def _locked(self) -> Iterator[c_void_p]:
        with self._handle.held(), Wording().errors():
            yield self._trainer

    def _share(self, module: torch.nn.Module) -> None:
        """A buffer passes for a vector that has no gradient, which no optimizer changes."""
        trained = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
        stored = module.state_dict().keys()
        buffers = {name: tensor for name, tensor in module.named_buffers() if name in stored and tensor.numel()}
        self._handle.shared = self._shared  # type: ignore[attr-defined]  # pawl uses them as long as `model` lives
        for name, tensor in (trained | buffers).items():
            if name in trained and tensor.dtype != torch.float32:
                raise InputError(f"the parameter {name} is {tensor.dtype}, and pawl trains in torch.float32")
            shared = _Shared(tensor, _for_pawl(tensor).clone(), torch.zeros_like(_for_pawl(tensor)))
            self._shared.append(shared)
            rows = len(tensor) if name in trained and tensor.dim() > 1 else 1
            with self._locked() as trainer:
                arrays = shared.values.data_ptr(), shared.gradient.data_ptr()
                lib.pawl_trainer_add_parameter(trainer, encoded(name), rows, tensor.numel() // max(rows, 1), *arrays)
            if not torch.equal(shared.values, _for_pawl(tensor)):  # it was restored
                tensor.detach().copy_(shared.values)

    def _run(self, stacks: list[_Stack]) -> tuple[Tensor, ...]:
        if len({len(stack.mask) for stack in stacks}) > 1:
            raise InputError("the encoder has {} examples, and the decoder {}".format(*(len(s.mask) for s in stacks)))
        arrays = {member: array for stack in stacks for member, array in stack.arrays.items()}
        states = {f"{stack.name}_states": int(stack.mask.sum()) for stack in stacks}
        run = _Pass(arrays, states, self.step, self._examples, self._weight if "labels" in arrays else 0)
        if not torch.is_grad_enabled():
            return self._forward(run, trains=False)
        fed = [tensor for stack in stacks for tensor in stack.fed.values()]
        weights = torch.empty(0, requires_grad=True).clone()  # stands for pawl's, so that autograd always comes back
        outputs: tuple[Tensor, ...] = _Step.apply(self, run, weights, *fed)
        self._examples += run.examples
        return outputs

    def _seek(self, trainer: c_void_p, example: int) -> None:
        self._held = None
        lib.pawl_seek(trainer, example)

    def _forward(self, run: _Pass, trains: bool) -> tuple[Tensor, ...]:
        pointers = {member: array.data_ptr() for member, array in run.arrays.items()}
        batch, loss = (
            Batch(ctypes.sizeof(Batch), run.examples, freezes_weights=run.freezes_weights, **pointers),
            c_double(),
        )
        with self._locked() as trainer:
            self._seek(trainer, run.first_example)
            if trains:
                lib.pawl_forward(trainer, byref(batch), run.weight, byref(loss))
                self._held = run
            else:
                lib.pawl_evaluate(trainer, byref(batch), byref(loss))
            states = [self._read(lib.pawl_read, hook, tokens) for hook, tokens in run.states.items()]
        return torch.tensor(loss.value, dtype=torch.float32), *states

    def _backward(
        self, run: _Pass, weight: float, gradients: tuple[Tensor, ...], freezes_weights: bool
    ) -> list[Tensor]:
        if not math.isfinite(weight):  # which pawl refuses here; as a gradient it skips the update, with a warning
            weight, gradients = 0, tuple(gradient + math.nan for gradient in gradients)
        with self._locked() as trainer:
            if run.step != self.step:
                raise InputError("backward() came after update(), which changed the weights of its forward pass")
            if run is not self._held or (weight, freezes_weights) != (run.weight, run.freezes_weights):
                run.weight, run.freezes_weights = weight, freezes_weights
                self._forward(run, trains=True)
            if "labels" in run.arrays:
                self._weight = weight
            for hook, gradient in zip(run.states, map(_for_pawl, gradients), strict=True):
                lib.pawl_add_gradient(trainer, HOOKS.index(hook), gradient.data_ptr(), gradient.numel())
            self._held = None
            lib.pawl_backward(trainer)
            return [self._read(lib.pawl_read_gradient, hook, len(x)) for hook, x in run.arrays.items() if hook in HOOKS]

    def _read(self, function: Any, hook: str, tokens: int) -> Tensor:
        values = torch.empty(tokens, self.model.width, dtype=torch.float32, device="cpu")
        function(self._trainer, HOOKS.index(hook), values.data_ptr(), values.numel())
        return values


def _next_tokens(labels: Tensor, mask: Tensor | None) -> Tensor:
    """transformers shifts a decoder-only model's labels, and pawl.h takes them shifted."""
    if mask is not None and mask.shape == labels.shape:
        labels = labels.masked_fill(mask.to(labels.device) == 0, NO_LABEL)
    return torch.nn.functional.pad(labels[..., 1:], (0, 1), value=NO_LABEL)
