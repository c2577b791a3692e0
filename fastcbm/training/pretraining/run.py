"""A pretraining run, stage by stage."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
import xxhash

from fastcbm.branches.network.encoder import (
    Encoder,
    PretrainedNetwork,
    load_encoder,
    save_encoder,
    shipped_encoder,
)
from fastcbm.branches.network.gpu_trainer import trainer_for
from fastcbm.branches.network.recipes import RECIPES, Recipe
from fastcbm.branches.network.trainer import Trainer
from fastcbm.config import SIZES, PretrainSettings, RunSettings
from fastcbm.errors import InputError, Interrupted
from fastcbm.nn.ranks import Ranks, launched_ranks, torch_threads, training_device
from fastcbm.progress import Progress, Warner
from fastcbm.teachers.sentence_encoder import SentenceEncoder
from fastcbm.teachers.translations import MODEL
from fastcbm.text.embeddings import starting_embeddings
from fastcbm.text.tokenizer import TokenRules
from fastcbm.training.checkpoint import Checkpoints
from fastcbm.training.fingerprint import contents_of
from fastcbm.training.languages import Language
from fastcbm.training.plan import without_folders
from fastcbm.training.pretraining.blocks import Blocks, pieces_of
from fastcbm.training.pretraining.loop import PretrainingLoop
from fastcbm.training.pretraining.student import OUTPUT_SCALE, Student
from fastcbm.training.pretraining.targets import TargetMaker

ENGLISH_TEACHERS = "intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"
# The table's values are some thirty times the size of the weights.
_RATES = {"embeddings": 20.0, "output_weight": OUTPUT_SCALE, "output_bias": OUTPUT_SCALE}
_BYTES_PER_TOKEN = 4


def pretrain_to_file(
    texts: Iterable[str],
    output: Path,
    settings: PretrainSettings | None = None,
    running: RunSettings | None = None,
    progress: Progress | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Encoder | None:
    """Train an encoder to imitate sentence encoders, and save it for the setting `encoder`.

    Parameters
    ----------
    texts : iterable of str
        Any number of texts, of any length. They are read once.
    output : Path
        The encoder's file.
    settings : PretrainSettings, optional
        The teachers, the size and the length of the run.
    running : RunSettings, optional
        The threads and the device.
    progress : Progress, optional
        What is told how the run is going.
    resume, overwrite : bool, default=False
        Whether to go on from the last checkpoint, and whether earlier work may be replaced.

    Returns
    -------
    Encoder or None
        None if the output was this run's already, and under `torchrun` in all but one process.
    """
    settings, running = settings or PretrainSettings(), running or RunSettings()
    checkpoints = Checkpoints(output, resume, overwrite)
    with (
        tempfile.TemporaryFile(dir=output.resolve().parent) as spool,
        torch_threads(running.thread_count),
        launched_ranks(training_device(running)) as ranks,
    ):
        progress = (progress or Warner()) if ranks.leads else Progress()
        teachers = _loaded(settings.teachers, ranks, progress)  # An unfit one stops the run early.
        is_file = settings.encoder not in ("auto", "none")
        start = load_encoder(Path(settings.encoder)) if is_file else None

        progress.stage("Reading")
        blocks = Blocks(spool)
        blocks.add(piece for text in texts for piece in pieces_of(text))
        if not len(blocks):
            raise InputError("There is nothing to pretrain on: no record has a text.")
        language = Language(shipped_encoder(), [x for block in blocks.sample() for x in block])
        usual = [MODEL] if language.needs_table else ENGLISH_TEACHERS
        teachers = teachers or _loaded(usual, ranks, progress)
        if settings.encoder == "auto":
            start = language.encoder(blocks.originals, progress)
        if start:
            name = settings.encoder if is_file else "the encoder in the package"
            progress.report(f"Going on from {name}.")
        start = start or _blank_encoder(teachers[0], blocks, settings.seed)
        if start.tokenizer.rules.wordpiece and not start.networks:
            # So a word that the texts lack is learnt too.
            blocks.add(filter(str.isalnum, start.tokenizer.tokens))

        fingerprint = _fingerprint(settings, teachers, start, blocks)
        if not checkpoints.begin(fingerprint, _fingerprint_of, ranks, progress):
            return None
        _ask(teachers, blocks, ranks, progress)

        tokenizer = start.tokenizer.reading_as(TokenRules(plain_forms=True))
        targets = TargetMaker(teachers, tokenizer, blocks.sample())
        trainer = _trainer(settings, teachers, start, ranks)
        loop = PretrainingLoop(trainer, blocks, targets, settings, progress)
        checkpoints.run(loop)
        if not ranks.leads:
            return None

        encoder = _result(settings, teachers, start, loop, fingerprint)
        if checkpoints.stopped:
            save_encoder(encoder, checkpoints.best, overwrite=True)
            raise Interrupted(
                f"The encoder so far is {checkpoints.best}. To go on, add `resume=True`."
            )
        save_encoder(encoder, output, overwrite)
        checkpoints.remove()
        return encoder


def _loaded(sources: Sequence[str], ranks: Ranks, progress: Progress) -> list[SentenceEncoder]:
    progress.stage("Loading the teachers")
    return [SentenceEncoder(source, ranks.device, not at) for at, source in enumerate(sources)]


def _blank_encoder(teacher: SentenceEncoder, blocks: Blocks, seed: int) -> Encoder:
    """Start from the teacher's own tokenizer and input table."""
    rules, rng = TokenRules(plain_forms=True), np.random.default_rng(seed)
    tokenizer, table = starting_embeddings(teacher.source, blocks.originals, rules, rng)
    used = [row for row, token in enumerate(tokenizer.tokens) if not token.startswith("[unused")]
    return Encoder(tokenizer.keeping(used), table[used], {}, "")


def _fingerprint(
    settings: PretrainSettings, teachers: Sequence[SentenceEncoder], start: Encoder, blocks: Blocks
) -> str:
    identities = tuple(teacher.identity for teacher in teachers)
    pathless = replace(settings, teachers=identities, encoder=str(contents_of(settings.encoder)))
    facts = [asdict(pathless), start.fingerprint, blocks.digest]
    return xxhash.xxh3_128_hexdigest(json.dumps(facts).encode())


def _fingerprint_of(path: Path) -> str:
    return load_encoder(path).fingerprint


def _ask(
    teachers: Sequence[SentenceEncoder], blocks: Blocks, ranks: Ranks, progress: Progress
) -> None:
    """Fill the cache, each process with its share of the blocks."""
    share = range(ranks.rank, len(blocks), ranks.count)
    first, folder = teachers[0], teachers[0].folder
    missing = sum(not first.cache_path(blocks[index]).exists() for index in share) * ranks.count
    needed = missing / len(blocks) * blocks.bytes / _BYTES_PER_TOKEN * first.width
    if needed > shutil.disk_usage(folder).free:
        raise InputError(
            f"The teachers' vectors need about {needed / 1e9:,.0f} GB, and {folder.parent} has no "
            "room for them. Give fewer texts, or set XDG_CACHE_HOME to a larger disk."
        )
    for index in share:
        progress.stage("Asking the teachers", index, len(blocks))
        block = blocks[index]
        for teacher in teachers:
            if not teacher.cache_path(block).exists():
                teacher.outputs(block)
        if index + ranks.count - ranks.rank <= len(blocks):
            ranks.any(False)  # They keep in step, since a long wait for another would time out.


def _names(teachers: Sequence[SentenceEncoder]) -> list[str]:
    return [without_folders(teacher.source) for teacher in teachers]


def _shares_table(settings: PretrainSettings, start: Encoder) -> bool:
    """Tell whether the table is the larger network's, and so has to stay as it is."""
    return settings.size == "small" and "paper" in start.networks


def _trainer(
    settings: PretrainSettings, teachers: Sequence[SentenceEncoder], start: Encoder, ranks: Ranks
) -> Trainer:
    width, outputs = start.embeddings.shape[1], sum(teacher.width for teacher in teachers)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        student = Student(SIZES[settings.size], width, outputs, teachers[0].width)
    if previous := start.networks.get(settings.size):
        same_width = len(previous.weights["output_bias"]) == outputs
        keeps_output = same_width and previous.teachers == _names(teachers)
        weights = {
            name: torch.tensor(weight)
            for name, weight in previous.weights.items()
            if keeps_output or not name.startswith("output")
        }
        student.load_state_dict(weights, strict=False)
    rates = {**RECIPES["plain"].rates, **_RATES}
    rates["embeddings"] *= not _shares_table(settings, start)
    recipe = Recipe(rates=rates, embedding_dropout=0, head_dropout=0, average_span=0)
    embeddings = torch.tensor(start.embeddings, device=ranks.device)
    return trainer_for(student.to(ranks.device), embeddings, recipe, ranks)


def _result(
    settings: PretrainSettings,
    teachers: Sequence[SentenceEncoder],
    start: Encoder,
    loop: PretrainingLoop,
    fingerprint: str,
) -> Encoder:
    weights = {
        name: tensor.cpu().numpy()
        for name, tensor in loop.trainer.optimiser.weights.items()
        if not name.startswith("token")
    }
    embeddings, previous = weights.pop("embeddings"), start.networks.get(settings.size)
    tokens = loop.state.tokens + (previous.tokens if previous else 0)
    network = PretrainedNetwork(SIZES[settings.size], weights, _names(teachers), tokens)
    others = start.networks if _shares_table(settings, start) else {}
    return Encoder(start.tokenizer, embeddings, {**others, settings.size: network}, fingerprint)
