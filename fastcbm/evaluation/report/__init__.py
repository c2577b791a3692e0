"""The report is one HTML page, which needs no other file, no script and no network."""

from fastcbm.errors import import_extra

import_extra("matplotlib", "", "A report")

from fastcbm.evaluation.report.page import evaluate_to_report  # noqa: E402

__all__ = ["evaluate_to_report"]
