"""What a user can judge a model by, where no labelled text can score it."""

from collections.abc import Sequence

import numpy as np

from fastcbm.config import RunSettings
from fastcbm.progress import ClassOverview
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model import Model

_TEXTS, _CHARACTERS = 2000, 2000
_QUANTILES = 0.1, 0.5  # From the surest: the very surest are often odd, as a bare title is.


def class_overview(model: Model, texts: Sequence[str], threads: int) -> list[ClassOverview]:
    """Return each class's share of some of the `texts`, and typical ones, the commonest first."""
    if not model.labels:
        return []
    texts = [text[:_CHARACTERS] for text in texts[: max(_TEXTS, 20 * len(model.labels))]]
    scores = Engine(model, RunSettings(threads=threads, device="cpu")).score(texts)
    given, values, classes = scores.given(), scores.values(), []
    for index, label in enumerate(model.labels):
        members = np.flatnonzero(given[:, index])
        members = members[np.argsort(-values[members, index], kind="stable")]
        ranks = sorted({int(share * len(members)) for share in _QUANTILES if len(members)})
        typical = [texts[members[rank]] for rank in ranks]
        classes.append(ClassOverview(label, len(members) / len(texts), typical))
    return sorted(classes, key=lambda one: -one.share)
