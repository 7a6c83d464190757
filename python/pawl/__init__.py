"""pawl pre-trains, fine-tunes and runs transformers, and never loses a step.

run = pawl.train(model="google/flan-t5-small", data=frame, out="runs/mine")
pawl.load(run).predict(new_frame)
"""

from ._commands import Report, Run, convert, evaluate, inspect, plan, report, train
from ._ffi import Error, InputError, lib
from ._model import Model, Weights, load

__all__ = [
    "Error",
    "InputError",
    "Model",
    "Report",
    "Run",
    "Weights",
    "convert",
    "evaluate",
    "inspect",
    "load",
    "plan",
    "report",
    "train",
]
__version__: str = lib.pawl_version().decode()
