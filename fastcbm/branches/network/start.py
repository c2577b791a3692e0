"""The vocabulary and the weights that a network starts from."""

from functools import partial
from typing import cast

import numpy as np
import torch

from fastcbm.architecture import Weights
from fastcbm.branches.fitting import FitJob, Inherited
from fastcbm.branches.network.branch import NetworkBranch
from fastcbm.branches.network.compact import within
from fastcbm.branches.network.encoder import PretrainedNetwork
from fastcbm.branches.network.familiarity import MEANS
from fastcbm.branches.network.quantised import dequantised
from fastcbm.config import NetworkConfig
from fastcbm.nn.network import Network
from fastcbm.probabilities import to_logits
from fastcbm.text.embeddings import extend, starting_embeddings


def starting_network(job: FitJob) -> NetworkBranch:
    """Return a random network, with what it can use of the encoder's or of `init`'s.

    Its last layer gives standardised targets, as it does throughout training.
    """
    whole = _whole_network(job)
    if not job.room:
        return whole
    return within(job.room, whole, job.corpus.tokenise(whole.tokenizer).used_ids, job.fine_tunes)


def _whole_network(job: FitJob) -> NetworkBranch:
    settings, encoder, inherited = job.settings, job.encoder, job.inherited
    config, source = cast(NetworkConfig, settings.network), cast(str, settings.embeddings)
    previous = inherited.branches.get(NetworkBranch.name) if inherited else None
    job.progress.stage("Training word vectors" if source == "cbow" else "Loading embeddings")
    texts = partial(job.corpus.texts, job.corpus.originals(job.split.train))
    if inherited and isinstance(previous, NetworkBranch):
        weights = dequantised(previous.weights)
        table = weights["embeddings"].astype(np.float32)
        tokenizer, table = extend(previous.tokenizer, table, texts, job.rng)
        weights |= _carried_over(job, inherited, weights, _random(job, config, table.shape[1]))
        weights.pop(MEANS, None)
        weights["embeddings"] = table
        return NetworkBranch(config, tokenizer, weights)

    if encoder:
        tokenizer = encoder.tokenizer.reading_as(job.corpus.rules)
        tokenizer, table = extend(tokenizer, encoder.embeddings, texts, job.rng)
    else:
        tokenizer, table = starting_embeddings(source, texts, job.corpus.rules, job.rng)
        table = table.astype(np.float16)
    table = np.tile(table, 2) if config.fixed_channel else table
    weights = _random(job, config, table.shape[1])
    if encoder and (pretrained := encoder.network_for(config)):
        weights |= _usable(pretrained, config, weights)
    return NetworkBranch(config, tokenizer, weights | {"embeddings": table})


def _random(job: FitJob, config: NetworkConfig, width: int) -> Weights:
    objective = job.objective
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.settings.seed)
        network = Network(config, width, len(objective.priors))
    weights = {name: weight.numpy() for name, weight in network.state_dict().items()}
    if job.settings.head == "svm":  # This is the best margin where only a label's share is known.
        weights["output_bias"][:] = 2 * objective.priors - 1
    elif objective.task == "multi-label":
        # Most labels are rare. From zero, the first epoch would go into learning only that.
        odds = to_logits(objective.priors.tolist()).clip(-8, 8)
        weights["output_bias"][:] = odds + np.log(objective.class_weights, dtype=np.float32)
    return weights


def _carried_over(job: FitJob, inherited: Inherited, previous: Weights, fresh: Weights) -> Weights:
    """Return a last layer that keeps the previous one's outputs, by label."""
    weight, bias, spread = fresh["output_weight"], fresh["output_bias"], job.objective.spread
    # Margins and logits have different scales, so a new kind of head starts afresh.
    shared = inherited.outputs if inherited.head == job.settings.head else {}
    ours, theirs = list(shared), list(shared.values())
    weight[ours] = previous["output_weight"][theirs] / spread
    bias[ours] = (previous["output_bias"][theirs] - inherited.centre) / spread
    return {"output_weight": weight, "output_bias": bias}


def _usable(pretrained: PretrainedNetwork, config: NetworkConfig, fresh: Weights) -> Weights:
    """Pick the pretrained layers that have the same shapes, and the same inputs, in `config`."""
    theirs, windows = dict(pretrained.weights), pretrained.config.conv_windows
    if config.conv_windows and set(config.conv_windows) <= set(windows):
        branches = [windows.index(window) for window in config.conv_windows]
        taps = np.split(theirs["conv_first_weight"], np.cumsum(windows)[:-1])
        theirs["conv_first_weight"] = np.concatenate([taps[branch] for branch in branches])
        theirs["conv_first_bias"] = theirs["conv_first_bias"][branches]
    usable: Weights = {}
    for layer in "conv_first", "conv_second", "lstm", "attention", "fuse":
        names = [name for name in fresh if name.startswith(layer)]
        if all(name in theirs and theirs[name].shape == fresh[name].shape for name in names):
            usable |= {name: theirs[name] for name in names}
    return usable
