"""What each architecture is made of."""

from dataclasses import asdict, replace

from fastcbm.config import Arch, Head, NetworkConfig, RecipeName, Task
from fastcbm.errors import InputError

# From so many labels on, the n-gram branch is sparse. In multi-label that costs some accuracy.
MANY_LABELS: dict[Task, int] = {"classification": 50, "multi-label": 1000, "regression": 2}

_CBM = NetworkConfig()
_CNN = NetworkConfig(conv_windows=(3,), deep_branches=0, recurrent="none")

NETWORKS: dict[Arch, NetworkConfig] = {
    "cbm+ngram": _CBM,
    "cbm": _CBM,
    "cnn": _CNN,
    "mcnn": NetworkConfig(recurrent="none"),
    "bilstm-attention": NetworkConfig(conv_windows=(), deep_branches=0, recurrent="attention"),
    "mcnn-bilstm": NetworkConfig(recurrent="mean"),
    "mcnn-bilstm-attention": NetworkConfig(recurrent="attention"),
    "serial": replace(_CNN, recurrent="serial"),
    "cnn-svm": replace(
        _CNN,
        conv_windows=(5,),
        conv_pooling="attention",
        dense_units=128,
        fixed_channel=True,
        window_tokens=600,
    ),
}


def has_network(arch: Arch) -> bool:
    """Return whether a model of `arch` has the network branch."""
    return arch in NETWORKS


def default_head(arch: Arch, labels: int = 0, task: Task = "classification") -> Head:
    """Return the last layer that `arch` has for so many `labels`, unless the user names another."""
    is_svm = arch == "cnn-svm" or (arch == "ngram" and labels < MANY_LABELS[task])
    return "svm" if is_svm and task != "regression" else "softmax"  # A number has no margin.


def default_embeddings(arch: Arch, recipe: RecipeName) -> str:
    """Return the word vectors that `arch` starts from under `recipe`."""
    return "cbow" if arch == "cnn-svm" else "none" if recipe == "paper" else "minilm"


def network_of(arch: Arch, wanted: NetworkConfig) -> NetworkConfig:
    """Return the shape of the network of `arch`, in the sizes that `wanted` has.

    That is `wanted` itself if it has the right parts. Otherwise it is the preset, changed
    wherever `wanted` differs from CBM.
    """
    if _parts(wanted) == _parts(NETWORKS[arch]):
        return wanted
    changes = {name: value for name, value in asdict(wanted).items() if value != vars(_CBM)[name]}
    config = replace(NETWORKS[arch], **changes)
    if _parts(config) != _parts(NETWORKS[arch]):
        raise InputError(f"`network` has other parts than {arch} has. Give it sizes alone.")
    return config


def _parts(config: NetworkConfig) -> tuple[object, ...]:
    return bool(config.conv_windows), config.conv_pooling, config.recurrent
