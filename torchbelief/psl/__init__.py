"""Probabilistic Soft Logic: its rule language, grounding, inference and weight learning."""

from torchbelief.psl.evaluators import Evaluator
from torchbelief.psl.functions import cosine
from torchbelief.psl.grounded import Grounded
from torchbelief.psl.inference import Inference
from torchbelief.psl.java.runtime import run
from torchbelief.psl.losses import Loss
from torchbelief.psl.model import Model

__all__ = ["Evaluator", "Grounded", "Inference", "Loss", "Model", "cosine", "run"]
