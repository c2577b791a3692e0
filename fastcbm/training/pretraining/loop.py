"""The steps of pretraining. Each follows from the seed alone, so a resumed run takes the same."""

import math
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches.network.trainer import Trainer
from fastcbm.config import PretrainSettings
from fastcbm.progress import Progress
from fastcbm.tensor_file import Header
from fastcbm.text.batch import Indices
from fastcbm.training.pretraining.blocks import Blocks
from fastcbm.training.pretraining.student import imitation_loss
from fastcbm.training.pretraining.targets import TargetMaker, Targets

POOL_BYTES = 400 << 20  # A pool is the blocks that are in memory at once, and shuffled together.
JOINED_ONE_IN, MOST_JOINED = 2, 24  # So the student meets long texts, which no teacher read whole.
WARMUP_STEPS = 50
DECAY_SHARE = 0.6  # The learning rate falls to zero over this last share of the run.
_BLOCK_ORDER, _TEXT_ORDER, _NOISE = 1, 2, 3  # These name streams of random numbers.
_LOSS_STEPS = 50


@dataclass
class State:
    """With the optimiser's tensors, this is all that the loop remembers."""

    steps: int = 0
    texts: int = 0
    tokens: int = 0
    pool: int = 0
    """The pools finished, over all epochs."""
    batch: int = 0
    """The batches finished in the present pool."""
    loss: float = 0
    """A running mean over the latest steps."""


class PretrainingLoop:
    """Trains a student on the `targets` of some `blocks`, one step at a time."""

    def __init__(
        self,
        trainer: Trainer,
        blocks: Blocks,
        targets: TargetMaker,
        settings: PretrainSettings,
        progress: Progress,
    ) -> None:
        self.trainer, self.state = trainer, State()
        self._blocks, self._targets = blocks, targets
        self._settings, self._progress = settings, progress
        block_bytes = float(np.mean([targets.of(block).bytes for block in blocks.sample()]))
        self._pools_per_epoch = min(len(blocks), math.ceil(len(blocks) * block_bytes / POOL_BYTES))
        self._pool: tuple[Targets, list[Indices]] | None = None

    @property
    def finished(self) -> bool:
        return self.state.pool >= self._settings.epochs * self._pools_per_epoch

    def snapshot(self) -> tuple[Header, Weights]:
        self._read_losses()
        return asdict(self.state), self.trainer.optimiser.snapshot()

    def restore(self, header: Header, tensors: Weights) -> None:
        self.trainer.optimiser.restore(tensors)
        self.state = State(**header)

    def _load_pool(self) -> tuple[Targets, list[Indices]]:
        seed, number = self._settings.seed, self.state.pool
        epoch, index = divmod(number, self._pools_per_epoch)
        order = np.random.default_rng([seed, _BLOCK_ORDER, epoch]).permutation(len(self._blocks))
        chosen = order[index :: self._pools_per_epoch]
        pool = Targets.joined([self._targets.of(self._blocks[block]) for block in chosen])
        rows = np.random.default_rng([seed, _TEXT_ORDER, number]).permutation(len(pool.texts))
        return pool, np.array_split(rows, math.ceil(len(rows) / self._settings.batch_size))

    def advance(self) -> bool:
        state, settings = self.state, self._settings
        self._progress.stage("Pretraining", state.texts, settings.epochs * self._blocks.pieces)
        pool, batches = self._pool = self._pool or self._load_pool()
        self._step(pool.take(batches[state.batch]))
        state.batch += 1
        if state.batch == len(batches) or self.trainer.is_read_due:
            self._read_losses()
        if state.batch < len(batches):
            return False
        state.pool, state.batch, self._pool = state.pool + 1, 0, None
        epoch, index = divmod(state.pool, self._pools_per_epoch)
        if not index:
            self._progress.report(f"Epoch {epoch:2}  loss {state.loss:.3f}")
        return not index

    def _step(self, batch: Targets) -> None:
        state, settings, count = self.state, self._settings, len(batch.texts)
        done = (state.texts + count / 2) / (settings.epochs * self._blocks.pieces)
        state.steps, state.texts = state.steps + 1, state.texts + count
        state.tokens += len(batch.texts.ids)
        rng = np.random.default_rng([settings.seed, _NOISE, state.steps])
        if not rng.integers(JOINED_ONE_IN):
            batch = batch.with_first_joined(1 + int(rng.integers(min(MOST_JOINED, count))))
        share = min(1, state.steps / WARMUP_STEPS) * min(1, (1 - done) / DECAY_SHARE)
        rate = share * settings.learning_rate
        self.trainer.step(state.steps, rate, batch.texts, partial(imitation_loss, batch), rng)

    def _read_losses(self) -> None:
        state, losses = self.state, self.trainer.losses()
        for step, loss in enumerate(losses, state.steps - len(losses) + 1):
            state.loss += (loss - state.loss) / min(step, _LOSS_STEPS)
