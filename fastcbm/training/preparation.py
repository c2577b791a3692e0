"""Everything before the network's first step: the rows, the n-gram branch, and the tokens."""

import json
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
import xxhash

from fastcbm.architecture import Weights, has_network, has_ngrams
from fastcbm.config import DEFAULT_ARCH, SIZES, TrainSettings
from fastcbm.errors import InputError
from fastcbm.runtime.blend import Blend
from fastcbm.runtime.model import Model, TrainingRecord
from fastcbm.runtime.model_file import load_model
from fastcbm.text.embeddings import check_source, extend, starting_embeddings
from fastcbm.text.tokenizer import UNKNOWN, Tokenizer, TokenRules
from fastcbm.training.ngram_branch import NgramBranch, train_ngram_branch
from fastcbm.training.objectives import Objective
from fastcbm.training.observer import Observer
from fastcbm.training.packed import TokenFile
from fastcbm.training.reading import Rows, TrainingData, read_rows
from fastcbm.training.split import Split, marks_of


@dataclass(frozen=True)
class Prepared:
    settings: TrainSettings
    tokens: TokenFile
    objective: Objective
    split: Split
    ngram: NgramBranch | None
    blank: Model
    """The model to be. Of the network's weights it has only the starting embeddings."""
    init: Model | None


def prepare(
    sources: TrainingData,
    settings: TrainSettings,
    threads: int,
    device: torch.device,
    files: ExitStack,
    folder: Path | None,
    observer: Observer,
) -> Prepared:
    """Temporary files go to `folder`, and last as long as `files`."""
    rng = np.random.default_rng(settings.seed)
    init = load_model(settings.init) if settings.init else None
    arch = settings.arch or (init.arch if init else DEFAULT_ARCH)
    if init and init.has_network:
        for name in "embeddings", "size":
            if getattr(settings, name) != getattr(TrainSettings, name):
                raise InputError(f"--init brings its own {name}. Leave out --{name}.")
    check_source(settings.embeddings)
    rows = read_rows(sources, settings, init, rng, threads, device, files, folder, observer)
    corpus, objective, split = rows.corpus, rows.objective, rows.split

    tokenizer, source = Tokenizer([UNKNOWN], TokenRules()), "none"
    config = settings.network or SIZES[settings.size]
    weights: Weights = {}
    if has_network(arch):
        observer.stage("Loading embeddings")
        texts = corpus.texts(split.train)
        if init and init.has_network:
            config, source = init.config, init.training.embeddings
            table = init.weights["embeddings"].astype(np.float32)
            tokenizer, table = extend(init.tokenizer, table, texts, rng)
        else:
            source = settings.embeddings
            tokenizer, table = starting_embeddings(source, texts, rng)
        weights["embeddings"] = table.astype(np.float16)
        del table

    ngram = None
    if has_ngrams(arch):
        observer.stage("Fitting the n-gram branch")
        ngram = train_ngram_branch(corpus, objective, split, init, settings.seed, threads)
    observer.stage("Tokenising")
    tokens = corpus.tokenise(tokenizer)

    record = TrainingRecord(
        embeddings=_without_folders(source),
        train_texts=len(split.train),
        valid_texts=len(split.valid),
        metric=objective.metric + ("" if rows.labelled else " against the teacher"),
        fingerprint=_fingerprint(replace(settings, arch=arch), rows, tokens, weights, init),
        teacher=settings.teacher and _without_folders(settings.teacher),
        teacher_score=rows.teacher_score,
        unlabelled_texts=len(corpus) - rows.labelled,
    )
    trained_on = marks_of(corpus.digests[split.train])
    blank = Model(
        arch=arch,
        config=config,
        tokenizer=tokenizer,
        task=objective.task,
        labels=objective.labels,
        priors=objective.priors.tolist(),
        weights=weights,
        training=record,
        blend=Blend(objective.task, {}, [], 0, []),
        trained_on=np.union1d(trained_on, init.trained_on if init else trained_on),
        ngrams=ngram.model if ngram else None,
    )
    return Prepared(settings, tokens, objective, split, ngram, blank, init)


def _without_folders(source: str) -> str:
    """A model is passed around, and should not tell where its author keeps their files."""
    return Path(source).resolve().name if Path(source).exists() else source


def _fingerprint(
    settings: TrainSettings, rows: Rows, tokens: TokenFile, start: Weights, init: Model | None
) -> str:
    # Paths are left out: what they held is hashed, and a run may move.
    pathless = replace(settings, embeddings="", init=None, teacher=rows.teacher_identity)
    facts = [
        asdict(pathless),
        rows.objective.labels,
        tokens.digest,
        init and init.training.fingerprint,
    ]
    digest = xxhash.xxh3_128(json.dumps(facts).encode())
    arrays = [rows.objective.signatures(), rows.corpus.digests, rows.split.valid, *start.values()]
    for values in (
        *arrays,
        *(weight for _, weight in sorted(init.weights.items() if init else [])),
    ):
        digest.update(values.data)
    return digest.hexdigest()
