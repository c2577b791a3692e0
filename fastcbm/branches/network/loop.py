"""Steps and epochs, early stopping, and the best weights so far."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

import numpy as np

from fastcbm.architecture import Weights
from fastcbm.branches.epoch import Epoch, best_epoch
from fastcbm.branches.losses import Loss, task_loss
from fastcbm.branches.network.gpu_trainer import trainer_for
from fastcbm.branches.network.recipes import Recipe
from fastcbm.branches.network.trainer import diverged
from fastcbm.branches.network.workspace import Workspace
from fastcbm.data.batches import bounded, epoch_batches
from fastcbm.data.validation import metric_of
from fastcbm.nn.network import Network
from fastcbm.tensor_file import Header
from fastcbm.text.batch import Indices

AVERAGE_EVERY = 16  # So many steps pass between updates of the running average.
DECAY_SHARE = 0.8  # In a planned run, the learning rate falls to zero over this last share.
_ORDER, _NOISE = 1, 2  # These name streams of random numbers.
_BEST = "best."

Judge = Callable[[Weights], tuple[float, float]]
"""It gives the validation loss and score of some weights."""


@dataclass
class State:
    """With the optimiser's tensors and the best weights, this is all that a loop remembers."""

    steps: int = 0
    epoch_loss: float = 0
    epochs: list[Epoch] = field(default_factory=list)


class Loop:
    """Trains a network one step at a time.

    Parameters
    ----------
    space : Workspace
        The job and its tokens.
    recipe : Recipe
        The constants of training.
    start : dict
        The weights to start from.
    rows : ndarray
        The rows to train on.
    epochs : int
        The most epochs.
    judge : callable, optional
        With one, each epoch is validated and the best is kept. An unplanned run then stops early.
    baseline : dict, optional
        Weights that the judged epochs have to beat. They count as epoch 0.
    title : str
        What is shown while it runs.
    """

    def __init__(
        self,
        space: Workspace,
        recipe: Recipe,
        start: Weights,
        rows: Indices,
        epochs: int,
        judge: Judge | None = None,
        baseline: Weights | None = None,
        title: str = "Training",
    ) -> None:
        self._space, self._job, self._recipe, self._rows = space, space.job, recipe, rows
        self._most_epochs, self._judge, self._title = epochs, judge, title
        self._batch_size = space.job.settings.texts_per_step(len(space.job.split.folds[0].train))
        self._steps_per_epoch = math.ceil(len(rows) / self._batch_size)
        self._batches: list[Indices] = []
        self._batches_epoch = -1
        network, embeddings = Network.from_weights(space.config, start)
        ranks = space.job.ranks
        embeddings = embeddings.to(ranks.device)
        self.trainer = trainer_for(network.to(ranks.device), embeddings, recipe, ranks)
        self.state, self._best_weights = State(), start
        if judge and baseline:
            self._validate(baseline, Epoch(0, 0, *judge(baseline)))

    def snapshot(self) -> tuple[Header, Weights]:
        self._read_losses()
        best = {_BEST + name: weight for name, weight in self._best_weights.items()}
        return asdict(self.state), self.trainer.optimiser.snapshot() | best

    def restore(self, header: Header, tensors: Weights) -> None:
        self.trainer.optimiser.restore(tensors)
        self._best_weights = {name.removeprefix(_BEST): weight for name, weight in tensors.items()}
        epochs = [Epoch(**epoch) for epoch in header["epochs"]]
        self.state = State(header["steps"], header["epoch_loss"], epochs)

    @property
    def finished(self) -> bool:
        recipe, best_score, least_loss, waited = self._recipe, -math.inf, math.inf, 0
        for epoch in () if recipe.epochs else self.state.epochs:
            scores_more = epoch.valid_score > best_score + recipe.least_score_gain
            loses_less = epoch.valid_loss < least_loss * (1 - recipe.least_loss_gain)
            waited = 0 if loses_less or scores_more else waited + 1
            best_score = max(best_score, epoch.valid_score)
            least_loss = min(least_loss, epoch.valid_loss)
        return (
            waited >= recipe.patience_epochs
            or waited * self._steps_per_epoch >= recipe.patience_steps
            or self.state.steps >= self._most_epochs * self._steps_per_epoch
        )

    @property
    def kept_epoch(self) -> Epoch:
        """The best epoch. Fine-tuning gains too little for the score to show, but the loss does."""
        if self._recipe.fine_tunes:
            return min(self.state.epochs, key=lambda epoch: epoch.valid_loss)
        return best_epoch(self.state.epochs)

    def next_rows(self) -> Indices:
        epoch, index = divmod(self.state.steps, self._steps_per_epoch)
        if epoch != self._batches_epoch:
            rng = np.random.default_rng([self._job.settings.seed, _ORDER, epoch])
            self._batches = epoch_batches(self._rows, self._space.lengths, self._batch_size, rng)
            self._batches_epoch = epoch
        return self._batches[index]

    def advance(self) -> bool:
        state, rows = self.state, self.next_rows()
        epoch, index = divmod(state.steps, self._steps_per_epoch)
        self._job.progress.stage(f"{self._title}, epoch {epoch + 1}", index, self._steps_per_epoch)
        state.steps += 1
        self._step(rows)
        ended = index + 1 == self._steps_per_epoch
        if ended or self.trainer.is_read_due:
            self._read_losses()
        if ended or (self._recipe.average_span and (index + 1) % AVERAGE_EVERY == 0):
            self.trainer.optimiser.update_average(index % AVERAGE_EVERY + 1, state.steps)
        if ended and self._judge:
            self._end_epoch(self._judge, self._steps_per_epoch)
        return ended

    def result(self) -> Weights:
        """Return the best weights, or with no judge the last. A stopped epoch competes too."""
        self._read_losses()
        if done := self.state.steps % self._steps_per_epoch:
            self.trainer.optimiser.update_average(max(1, done % AVERAGE_EVERY), self.state.steps)
        if not self._judge:
            return self._averaged_weights()
        if done:
            self._end_epoch(self._judge, done)
        return self._best_weights

    def _read_losses(self) -> None:
        for loss in self.trainer.losses():
            self.state.epoch_loss += loss

    def _step(self, rows: Indices) -> None:
        job, recipe, number = self._job, self._recipe, self.state.steps
        rng = np.random.default_rng([job.settings.seed, _NOISE, number])
        texts, head = bounded(self._space.texts(rows), rng), job.settings.head or "softmax"
        warmup = min(recipe.warmup_steps, self._steps_per_epoch)
        rate = (job.settings.learning_rate or recipe.learning_rate) * min(1, number / warmup)
        if recipe.epochs:
            left = 1 - (number - 0.5) / (self._most_epochs * self._steps_per_epoch)
            rate *= min(1, left / DECAY_SHARE)
        with_fgm = number > min(recipe.fgm_delay_steps, self._steps_per_epoch)

        def loss_of(places: Indices) -> Loss:
            return task_loss(job.objective, rows[places], head, 1 / len(rows))

        self.trainer.step(number, rate, texts, loss_of, rng, with_fgm)

    def _end_epoch(self, judge: Judge, steps: int) -> None:
        state, weights = self.state, self._averaged_weights()
        number = math.ceil(state.steps / self._steps_per_epoch)
        self._validate(weights, Epoch(number, state.epoch_loss / steps, *judge(weights)))
        state.epoch_loss = 0

    def _validate(self, weights: Weights, epoch: Epoch) -> None:
        if not math.isfinite(epoch.valid_loss):
            raise diverged()
        self.state.epochs.append(epoch)
        if is_best := self.kept_epoch is epoch:
            self._best_weights = weights
        loss = f"loss {epoch.train_loss:.3f}" if epoch.number else "frozen    "
        self._job.progress.report(
            f"Epoch {epoch.number:2}  {loss}  validation loss {epoch.valid_loss:.3f}  "
            f"{metric_of(self._job.objective)} {epoch.valid_score:.2%}{'  best so far' * is_best}"
        )

    def _averaged_weights(self) -> Weights:
        tensors = self.trainer.optimiser.average
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise diverged()
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}
