"""From labelled texts to a model."""

from fastcbm.errors import import_extra

import_extra("torch", "", "Training")  # A light install lacks it.
