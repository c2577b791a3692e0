"""Labels every record of some files, in order and in constant memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fastcbm.config import ReadSettings
from fastcbm.errors import InputError
from fastcbm.records.files import check_writable, open_output
from fastcbm.records.jsonl import encode_member, line_with
from fastcbm.records.reader import RecordBatch, read_batches
from fastcbm.runtime.engine import Engine, Scores

PREFIX = "predicted_"


@dataclass(frozen=True)
class Tally:
    records: int = 0
    without_text: int = 0


class PredictionLines:
    """Turns a batch and its scores into output lines."""

    def __init__(self, engine: Engine, prefix: str) -> None:
        self._names = label, score = f"{prefix}label", f"{prefix}score"
        score_key = encode_member(score, None).removesuffix(b"null")
        self._starts = [
            encode_member(label, value) + b", " + score_key for value in engine.model.labels
        ]
        self._nulls = encode_member(label, None) + b", " + encode_member(score, None)

    def check_free(self, batch: RecordBatch) -> None:
        for name in self._names:
            for record in batch.records:
                if name in record.fields:
                    raise InputError(
                        f'{batch.source}, line {record.line} already has "{name}". '
                        "Give the new fields other names with --prefix."
                    )

    def of(self, batch: RecordBatch, scores: Scores) -> bytes:
        classes, best = scores.best()
        rows = zip(
            batch.records, scores.has_tokens.tolist(), classes.tolist(), best.tolist(), strict=True
        )
        return b"".join(
            [
                line_with(
                    record, b"%b%.6f" % (self._starts[index], score) if scored else self._nulls
                )
                for record, scored, index, score in rows
            ]
        )


def classify_files(
    engine: Engine,
    inputs: Sequence[Path],
    output: Path,
    reading: ReadSettings,
    *,
    prefix: str = PREFIX,
    overwrite: bool = False,
    on_batch: Callable[[Tally], None] = lambda tally: None,
) -> Tally:
    check_writable(output, overwrite, inputs)
    lines, total = PredictionLines(engine, prefix), Tally()

    def label(engine: Engine, batch: RecordBatch) -> tuple[bytes, Tally]:
        lines.check_free(batch)
        tokens = engine.model.tokenizer.encode(batch.texts(), engine.threads)
        scores = engine.score_tokens(tokens)
        without_text = len(tokens) - int(scores.has_tokens.sum())
        return lines.of(batch, scores), Tally(len(tokens), without_text)

    with open_output(output, overwrite) as file:
        for written, tally in engine.stream(label, read_batches(inputs, reading, labelled=False)):
            file.write(written)
            file.flush()
            total = Tally(total.records + tally.records, total.without_text + tally.without_text)
            on_batch(total)
    return total
