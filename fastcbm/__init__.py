"""Text classification at corpus scale."""

from fastcbm.classifier import Classifier, load

__all__ = ["Classifier", "load"]
