"""Times fastcbm beside PyTorch, ONNX Runtime and OpenVINO, on one trained model and real texts.

    pip install ".[peers]"
    python bench/peers.py DATA model.fcbm [--avx2] [--fastest]

DATA holds ag_news/ and imdb/, each with train.jsonl.gz and test.jsonl.gz. fastcbm is timed as a
command, from file to file, start-up included. The peers get token ids in equal-length batches, at
the batch size and in the form that suits each best.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import fastcbm
from fastcbm.architecture import cut_windows
from fastcbm.benchmarks.timing import race, seconds_per_call
from fastcbm.branches.network.familiarity import MEANS
from fastcbm.branches.network.quantised import dequantised
from fastcbm.config import ReadSettings
from fastcbm.records.reader import read_labelled
from fastcbm.text.batch import Batch

AVX2 = {
    "FASTCBM_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
BATCH_SIZES = {"ag_news": (8, 24, 64), "imdb": (2, 4, 8)}
PEER_BATCHES = 16
SINGLE_TEXTS, SINGLE_LENGTH = 400, 45

# A call, and the tokens that it scores.
Entry = tuple[Callable[[], object], int]


def best_peers(
    classifier: fastcbm.Classifier,
    shapes: list[list[np.ndarray]],
    options: argparse.Namespace,
    folder: Path,
) -> dict[str, Entry]:
    """Find each peer's fastest form and batch size, among those that give the model's answers."""
    import peer_runtimes

    from fastcbm.benchmarks.cases import DenseNetwork
    from fastcbm.nn.network import Network

    branch = classifier.model.branches["network"]
    weights = dequantised(branch.weights)
    weights.pop(MEANS, None)
    network = Network.from_weights(branch.config, weights)
    dense = DenseNetwork(*network).eval().requires_grad_(False)
    best: dict[str, tuple[float, Entry]] = {}
    for batches in shapes:
        last, tokens = batches[-1], len(batches) * batches[0].size
        packed = Batch(last.ravel().astype(np.int32), np.arange(len(last) + 1) * last.shape[1])
        expected = classifier.engine.scorers["network"].logits(packed)
        for name, run in peer_runtimes.runners(
            dense, batches, options.threads, folder, options.avx2, options.fastest
        ):
            error = np.abs(run([last, last]) - expected).mean()
            trial = (
                batches[: 2 * options.threads]
                if name.startswith("torch") and len(last) > 1
                else batches
            )
            rate = len(trial) * last.size / seconds_per_call(partial(run, trial), 0.1)
            print(
                f"{name} at {last.shape}: {rate:,.0f} tokens/s, logits off by {error:.3f}",
                file=sys.stderr,
            )
            if error < 0.5 and rate > best.get(name, (0.0,))[0]:
                best[name] = rate, (partial(run, batches), tokens)
    return {name: entry for name, (_, entry) in best.items()}


def report(title: str, ours: dict[str, Entry], peers: dict[str, Entry]) -> None:
    entries = peers | ours
    seconds = race({name: call for name, (call, _) in entries.items()}, budget=1.5, rounds=3)
    rates = {name: tokens / seconds[name] for name, (_, tokens) in entries.items()}
    fastest = max(rates[name] for name in peers)
    print(f"\n{title}\n\n| Runtime | Thousand tokens/s | Against the fastest peer |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate / 1000:,.0f} | {rate / fastest:.2f}x |", flush=True)


def corpus_race(
    classifier: fastcbm.Classifier, name: str, options: argparse.Namespace, folder: Path
) -> None:
    corpus = folder / f"{name}.jsonl"
    parts = [options.data / name / f"{split}.jsonl.gz" for split in ("train", "test")]
    corpus.write_bytes(b"".join(gzip.decompress(part.read_bytes()) for part in parts))
    branch = classifier.model.branches["network"]
    tokens = branch.tokenizer.encode(text for text, _ in read_labelled([corpus], ReadSettings()))
    # At this length a peer does as much attention for each token as the corpus asks of us.
    lengths = cut_windows(tokens, branch.config.window_tokens)[0].lengths
    length = round(np.average(lengths, weights=lengths))
    shapes = [
        list(tokens.ids[: PEER_BATCHES * size * length].astype(np.int64).reshape(-1, size, length))
        for size in BATCH_SIZES[name]
    ]
    command = [
        sys.executable,
        "-m",
        "fastcbm",
        "classify",
        corpus,
        "-m",
        options.model,
        "--overwrite",
    ]
    command += ["-o", folder / "out.jsonl", "--threads", str(options.threads), "--precision"]
    ours: dict[str, Entry] = {
        f"fastcbm {precision}": (
            partial(subprocess.run, [*command, precision], check=True, capture_output=True),
            len(tokens.ids),
        )
        for precision in (["auto"] if options.fastest else ["fp32", "auto"])
    }
    title = f"{name}: {len(tokens):,} texts, {len(tokens.ids):,} tokens; peers at length {length}"
    report(title, ours, best_peers(classifier, shapes, options, folder))


def single_race(classifier: fastcbm.Classifier, options: argparse.Namespace, folder: Path) -> None:
    path = options.data / "ag_news" / "test.jsonl.gz"
    texts = [text for text, _ in read_labelled([path], ReadSettings())]
    tokens = classifier.model.branches["network"].tokenizer.encode(texts)
    chosen = np.flatnonzero(tokens.lengths == SINGLE_LENGTH)[:SINGLE_TEXTS]
    batches = list(tokens.take(chosen).ids.astype(np.int64).reshape(-1, 1, SINGLE_LENGTH))

    def predict_each() -> None:
        for row in chosen:
            classifier.predict([texts[row]])

    ours: dict[str, Entry] = {"fastcbm auto": (predict_each, len(chosen) * SINGLE_LENGTH)}
    title = f"One text at a time through predict: {len(chosen)} texts of {SINGLE_LENGTH} tokens"
    report(title, ours, best_peers(classifier, [batches], options, folder))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--avx2", action="store_true", help="hold every runtime to AVX2")
    parser.add_argument("--fastest", action="store_true", help="time only auto and OpenVINO int8")
    parser.add_argument("--races", nargs="+", default=[*BATCH_SIZES, "single"])
    options = parser.parse_args()
    if options.avx2:
        os.environ.update(AVX2)
    classifier = fastcbm.load(options.model, threads=options.threads)
    print(f"auto is {classifier.engine.precision}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.races:
            if name == "single":
                single_race(classifier, options, Path(folder))
            else:
                corpus_race(classifier, name, options, Path(folder))


if __name__ == "__main__":
    main()
