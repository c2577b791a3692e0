"""The fields that `classify` adds to each record."""

from collections.abc import Iterator

from fastcbm.errors import InputError
from fastcbm.records.jsonl import encode_value, line_with
from fastcbm.records.reader import RecordBatch
from fastcbm.runtime.model import Model
from fastcbm.runtime.scores import Scores


class PredictionLines:
    def __init__(self, model: Model, prefix: str) -> None:
        endings = ["score"] if model.task == "regression" else ["label", "score"]
        self._names = [prefix + ending for ending in endings]
        self._template = b", ".join(
            encode_value(name).replace(b"%", b"%%") + b": %b" for name in self._names
        )
        self._labels = [encode_value(label) for label in model.labels]

    def check_free(self, batch: RecordBatch) -> None:
        for name in self._names:
            for record in batch.records:
                if name in record.fields:
                    raise InputError(
                        f'{batch.source}, line {record.line} already has "{name}". '
                        "Give the new fields other names with --prefix."
                    )

    def of(self, batch: RecordBatch, scores: Scores) -> bytes:
        nulls = (b"null",) * len(self._names)
        rows = zip(batch.records, scores.has_tokens.tolist(), self._values(scores), strict=True)
        return b"".join(
            [
                line_with(record, self._template % (values if scored else nulls))
                for record, scored, values in rows
            ]
        )

    def _values(self, scores: Scores) -> Iterator[tuple[bytes, ...]]:
        if scores.model.task == "regression":
            yield from ((str(value).encode(),) for value in scores.values()[:, 0])
        elif scores.model.task == "multi-label":
            for classes, values in scores.chosen():
                labels = b", ".join([self._labels[index] for index in classes])
                yield b"[%b]" % labels, b"[%b]" % b", ".join([b"%.6f" % value for value in values])
        else:
            best, probabilities = scores.best()
            for index, value in zip(best.tolist(), probabilities.tolist(), strict=True):
                yield self._labels[index], b"%.6f" % value
