"""The settings that depend on the architecture, the recipe or `init`, resolved."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fastcbm import presets
from fastcbm.branches.fitting import Inherited
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.encoder import SHIPPED_NAME, Encoder, load_encoder, shipped_encoder
from fastcbm.branches.ngram.branch import NgramBranch
from fastcbm.config import (
    DEFAULT_ARCH,
    NO_CLEANING,
    SIZES,
    Arch,
    Cleaning,
    NetworkConfig,
    TaskChoice,
    TrainSettings,
)
from fastcbm.data.class_list import ClassList, read_classes
from fastcbm.data.corpus import Corpus
from fastcbm.data.objective import Objective
from fastcbm.data.targets import Targets
from fastcbm.errors import InputError
from fastcbm.progress import Progress
from fastcbm.records.files import check_readable
from fastcbm.records.labels import Label, LabelIndex
from fastcbm.runtime.model import Model
from fastcbm.runtime.model_file import load_model
from fastcbm.teachers.translations import MODEL
from fastcbm.text.batch import Indices
from fastcbm.text.embeddings import ALIASES, check_source
from fastcbm.text.sketch import TextSketch
from fastcbm.text.stop_words import read_stop_words
from fastcbm.training.languages import SAMPLED_CHARACTERS, SAMPLED_TEXTS, Language

_NETWORK_SETTINGS = ("embeddings", "size", "network", "learning_rate", "batch_size")
_ENCODER = "the encoder's"  # This stands for the source of the embeddings, where there is one.


@dataclass(frozen=True)
class Plan:
    """What a run will train."""

    given: TrainSettings
    settings: TrainSettings
    """These are the given ones, with the architecture, head, shape and embeddings filled in."""
    arch: Arch
    cleaning: Cleaning
    init: Model | None
    encoder: Encoder | None
    classes: ClassList
    is_english: bool = True
    labeller: Encoder | None = None
    """The encoder that can guess labels, even if the model does not start from it."""

    @property
    def task(self) -> TaskChoice:
        """The task, as far as it is known before the labels are read."""
        return self.init.task if self.init and self.given.task == "auto" else self.given.task

    @property
    def teacher_name(self) -> str:
        """What a model records of its teacher. It is empty if there is none."""
        return without_folders(self.given.teacher) if self.given.teacher else ""

    @property
    def encoder_name(self) -> str | None:
        """What a model records of the encoder that it, or `init`, came from."""
        if not self.encoder:
            return self.init.training.encoder if self.init else None
        if self.given.encoder != "auto":
            return without_folders(self.given.encoder)
        is_translated = self.encoder.tokenizer.rules.pieces_anywhere
        return f"{SHIPPED_NAME}, through {MODEL}" if is_translated else SHIPPED_NAME

    @property
    def fine_tunes(self) -> bool:
        """Whether the network starts as a whole pretrained one."""
        if self.settings.recipe == "paper" or self.settings.head == "svm":
            return False
        if not self.encoder:
            return bool(self.init and self.init.training.method and self.settings.network)
        return any(one.config == self.settings.network for one in self.encoder.networks.values())

    @property
    def cross_validates(self) -> bool:
        """Whether every branch is quick to fit on several folds, and can join their results."""
        return not self.init and (self.fine_tunes or not self.settings.network)

    @property
    def sketch(self) -> TextSketch:
        """What `init` remembers of its training texts."""
        return self.init.trained_on if self.init else TextSketch()


def plan_of(settings: TrainSettings, progress: Progress) -> Plan:
    """Fill in the `settings`, and raise InputError where they contradict `init`."""
    init = load_model(settings.init) if settings.init else None
    arch = settings.arch or (init.arch if init else DEFAULT_ARCH)
    usual_head = init.head if init and init.arch == arch else presets.default_head(arch)
    head = settings.head or usual_head
    stop_words = read_stop_words(settings.stop_words, progress)
    cleaning = Cleaning(stop_words, bool(settings.drop_symbols), bool(settings.mask_digits))
    if init:
        if cleaning not in (NO_CLEANING, init.rules.cleaning):
            raise InputError(
                "`init` brings its own preprocessing. "
                "Leave out `stop_words`, `drop_symbols` and `mask_digits`."
            )
        cleaning = init.rules.cleaning
    ngrams = init and init.branches.get(NgramBranch.name)
    if isinstance(ngrams, NgramBranch) and ngrams.is_sparse and (arch, head) == ("ngram", "svm"):
        if settings.head:
            raise InputError("The n-grams of `init` are no SVM. Leave out `head`.")
        head = "softmax"
    config, embeddings = _network(settings, arch, init)
    encoder = None
    if config and embeddings == _ENCODER and not (init and init.is_dense):
        encoder = _encoder(settings, config)
    filled = replace(
        settings, arch=arch, size=None, encoder="auto", network=config, embeddings=embeddings
    )
    # Regression would refuse a head, so the task stays with the given settings.
    filled = replace(filled, task="auto", head=head, prompt=_prompt(settings.prompt))
    return Plan(settings, filled, arch, cleaning, init, encoder, read_classes(settings.classes))


def _prompt(given: str | None) -> str | None:
    """Read the prompt if it names a file, as a single word does."""
    if given and (os.path.isfile(given) or (len(given.split()) == 1 and given.isascii())):
        check_readable(Path(given))
        try:
            return Path(given).read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{given} is not UTF-8 text. Save it as UTF-8.") from None
    return given


def _encoder(settings: TrainSettings, config: NetworkConfig) -> Encoder:
    if settings.encoder == "auto":
        return shipped_encoder()
    encoder = load_encoder(Path(settings.encoder))
    if not encoder.network_for(config):
        raise InputError(
            f"The encoder {settings.encoder} has another shape than this network: its size is "
            f"{' or '.join(encoder.networks)}. Give that as `size`, or pretrain one of this size."
        )
    return encoder


def suited_to_labels(plan: Plan, targets: Targets) -> Plan:
    """Give the `plan` the head that suits the task and the number of labels."""
    is_chosen = plan.given.head or (plan.init and plan.init.arch == plan.arch)
    if is_chosen and targets.task != "regression":
        return plan
    head = presets.default_head(plan.arch, len(targets.labels), targets.task)
    return replace(plan, settings=replace(plan.settings, head=head))


def suited_to_language(
    plan: Plan,
    labels: list[Label],
    corpus: Corpus,
    rows: Indices,
    pool: Sequence[str],
    progress: Progress,
) -> Plan:
    """Fit the `plan` to the language of these `rows` and of the `pool`, or else of its classes."""
    names = " ".join(map(str, plan.classes.labels + plan.classes.descriptions))
    sample = [*corpus.starts(rows[:SAMPLED_TEXTS], SAMPLED_CHARACTERS), *pool[:SAMPLED_TEXTS]]
    is_auto = plan.given.encoder == "auto"
    language = Language(
        plan.encoder if plan.encoder and is_auto else shipped_encoder(), sample or [names]
    )
    plan = replace(plan, is_english=language.is_english, labeller=plan.encoder)
    # A model that does not start from the encoder downloads one only to read the classes' names.
    guesses = pool and (plan.classes.labels or not language.needs_table)
    if not (is_auto and (plan.encoder or guesses)):
        return plan

    def texts() -> Iterator[Sequence[str]]:
        yield from corpus.texts(corpus.originals(rows))
        yield list(dict(zip(corpus.digests_of(pool).tolist(), pool, strict=True)).values())

    suited = language.encoder(texts, progress, " ".join([names, *map(str, labels)]), corpus.rules)
    # The English table alone is still a little better than none.
    encoder = plan.encoder and (suited or replace(plan.encoder, networks={}))
    return replace(plan, encoder=encoder, labeller=suited)


def _network(
    settings: TrainSettings, arch: Arch, init: Model | None
) -> tuple[NetworkConfig | None, str | None]:
    """Return the network's shape and the source of its embeddings, if there is a network."""
    if not presets.has_network(arch):
        unused = [name for name in _NETWORK_SETTINGS if getattr(settings, name) is not None]
        if unused and not settings.arch:
            raise InputError(
                f"`init` is an {arch} model, with no network for `{unused[0]}` to apply to. "
                f'Leave that out, or add a network with `arch="{DEFAULT_ARCH}"`.'
            )
        return None, None
    if init and isinstance(previous := init.branches.get(NetworkBranch.name), NetworkBranch):
        _check_fits(settings, arch, init, previous.config)
        return previous.config, init.training.embeddings
    embeddings = settings.embeddings or presets.default_embeddings(arch, settings.recipe)
    wants_encoder = (
        embeddings == "minilm" if settings.encoder == "auto" else settings.encoder != "none"
    )
    if wants_encoder and not settings.embeddings:
        embeddings = _ENCODER
    if embeddings != _ENCODER:
        check_source(embeddings)
    return presets.network_of(arch, settings.network or SIZES[settings.size or "paper"]), embeddings


def inherited_from(init: Model, objective: Objective) -> Inherited:
    """Match the outputs of `init` to ours, by their labels."""
    theirs = enumerate(map(LabelIndex(init.labels).find, objective.targets.labels))
    outputs = {index: found for index, found in theirs if found is not None}
    outputs = {} if init.task != objective.task else outputs if init.labels else {0: 0}
    centre = objective.centre + (objective.offset - init.offset)
    return Inherited(init.branches, init.head, outputs, centre)


def without_folders(source: str) -> str:
    """Cut a path to its name, since a model should not tell where its author keeps their files."""
    return Path(source).resolve().name if Path(source).exists() else source


def _check_fits(settings: TrainSettings, arch: Arch, init: Model, config: NetworkConfig) -> None:
    if presets.NETWORKS[arch] != presets.NETWORKS[init.arch]:
        raise InputError(
            f"`init` is a {init.arch} model, and cannot become {arch}. Leave out `arch`."
        )
    if settings.encoder not in ("auto", "none" if not init.training.encoder else "auto"):
        raise InputError("`init` brings its own network. Leave out `encoder`.")
    theirs = init.training.embeddings
    ours = without_folders(settings.embeddings or theirs)
    if ALIASES.get(ours, ours) != ALIASES.get(theirs, theirs):
        raise InputError(f"`init` brings its own embeddings ({theirs}). Leave out `embeddings`.")
    wanted = SIZES[settings.size] if settings.size else settings.network
    if wanted and presets.network_of(arch, wanted) != config:
        name = "size" if settings.size else "network"
        raise InputError(f"`init` brings its own size. Leave out `{name}`.")
