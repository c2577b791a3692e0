"""Runs an exported model as its users would."""

import numpy as np
import onnx
import onnxruntime
from tokenizers import Tokenizer

from fastcbm.export import export_onnx

ODD_TEXTS = ["", " ", "parcel", "Жук 😀 中文 ไทย e\u0301\u200bx 15.80!", "my parcel " * 40, "a"]
ODD_TEXTS += ["<p id='1'>İt&#39;s my \uff50arcel</p>"]


def exported(classifier, path, run=None):
    export_onnx(classifier.model, path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    wanted = {node.name for node in session.get_inputs()}

    def scores(texts):
        def encoded(suffix, field):
            rows = Tokenizer.from_file(str(path.with_suffix(suffix))).encode_batch(texts)
            return np.array([getattr(row, field) for row in rows], np.int64)

        sources = {
            "input_ids": (".tokenizer.json", "ids"),
            "attention_mask": (".tokenizer.json", "attention_mask"),
            "ngram_ids": (".ngram-tokenizer.json", "ids"),
        }
        inputs = {name: encoded(*sources[name]) for name in wanted}
        return run(inputs) if run else session.run(None, inputs)[0]

    return scores
