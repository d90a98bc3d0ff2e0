"""Deep structural models: a network learns an economic model's parameters, and autograd corrects it."""

from mliv_nb.structural.decisions import Pricing, maximise
from mliv_nb.structural.estimator import deep
from mliv_nb.structural.result import DeepFit

__all__ = ["DeepFit", "Pricing", "deep", "maximise"]
