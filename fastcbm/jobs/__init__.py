"""Jobs that classify or augment whole files, on one machine or on Ray."""

from fastcbm.jobs.batches import BatchClassifier
from fastcbm.jobs.classify import classify_files
from fastcbm.jobs.job import Job
from fastcbm.jobs.tally import Tally

__all__ = ["BatchClassifier", "Job", "Tally", "classify_files"]
