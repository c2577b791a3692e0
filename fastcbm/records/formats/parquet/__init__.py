"""Parquet, whose columns keep their types and metadata."""

from fastcbm.errors import import_extra

import_extra("pyarrow", "", "Parquet")
