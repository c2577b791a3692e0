"""Labels every record of some files, in order and in constant memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fastcbm.config import ReadSettings
from fastcbm.jobs.predictions import PredictionLines
from fastcbm.records.files import check_writable, open_output
from fastcbm.records.reader import RecordBatch, read_batches
from fastcbm.runtime.engine import Engine

PREFIX = "predicted_"


@dataclass(frozen=True)
class Tally:
    records: int = 0
    without_text: int = 0
    by_network: int = 0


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
    lines, total = PredictionLines(engine.model, prefix), Tally()

    def label(engine: Engine, batch: RecordBatch) -> tuple[bytes, Tally]:
        lines.check_free(batch)
        scores, records = engine.score(batch.texts()), len(batch.records)
        return lines.of(batch, scores), Tally(
            records, records - int(scores.has_tokens.sum()), scores.by_network
        )

    batches = read_batches(inputs, reading, False, engine.batch_bytes)
    with open_output(output, overwrite) as file:
        for written, tally in engine.stream(label, batches):
            file.write(written)
            file.flush()
            total = Tally(
                total.records + tally.records,
                total.without_text + tally.without_text,
                total.by_network + tally.by_network,
            )
            on_batch(total)
    return total
