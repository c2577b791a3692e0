"""Names a job's models, of which there may be several."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fastcbm.config import Precision
from fastcbm.errors import InputError
from fastcbm.runtime.engine import Engine
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import load_model

Engines = Mapping[str, Engine]


def by_name[Item](given: Item | Mapping[str, Item]) -> dict[str, Item]:
    """Return the `given` models or engines by their names. A lone one's name is empty."""
    if not isinstance(given, Mapping):
        return {"": given}
    if not given or (len(given) > 1 and "" in given):
        raise InputError("Give one model, or several that each have a name.")
    return dict(given)


def load_models(paths: Sequence[Path]) -> dict[str, Model]:
    """Load the models at the `paths`. Of several, each is named after its file."""
    names = [path.stem for path in paths] if paths[1:] else [""]
    for place, name in enumerate(names):
        if (first := list(map(str.casefold, names)).index(name.casefold())) < place:
            raise InputError(
                f'{paths[first]} and {paths[place]} would both write "{name}_score". '
                "Give each model's file a name of its own."
            )
    return {name: load_model(path) for name, path in zip(names, paths, strict=True)}


def models_of(engines: Engines) -> dict[str, Model]:
    """Return the model of each of the `engines`."""
    return {name: engine.model for name, engine in engines.items()}


def in_precisions(engines: Engines, precisions: Sequence[Precision]) -> dict[str, Engine]:
    """Return the `engines`, each made anew if it is not in its one of the `precisions`."""
    return {
        name: engine
        if engine.precision == precision
        else Engine(engine.model, replace(engine.settings, precision=precision))
        for (name, engine), precision in zip(engines.items(), precisions, strict=True)
    }


def most_threads(engines: Engines) -> int:
    """Return the number of threads that the `engines` may use."""
    return max(engine.threads for engine in engines.values())
