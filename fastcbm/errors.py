"""The errors that fastcbm raises on purpose. Each says what is wrong, where, and what to do.

A message writes a setting as Python does, in backticks: `text_fields`, or `task="regression"`.
The CLI spells those as flags.
"""

import re
import sys
from importlib import import_module
from typing import Any


class FastcbmError(Exception):
    """The work failed, through no fault of its input."""


class InputError(FastcbmError, ValueError):
    """A file, a text or a setting cannot be used as given."""


class Interrupted(KeyboardInterrupt):
    """The user stopped the work. The message says what was kept."""


def import_extra(module: str, extra: str, needed_by: str) -> Any:
    """Import a library that only an extra installs, or say how to install it.

    Parameters
    ----------
    module : str
        The module's name.
    extra : str
        The extra of fastcbm that brings it, or "" if only a light install lacks it.
    needed_by : str
        What the user asked for, to begin the message with.
    """
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise missing_library(error, needed_by, extra) from None


def missing_library(error: ModuleNotFoundError, needed_by: str, extra: str = "") -> Exception:
    """Return an error that says what to install, or `error` itself if no install would help.

    Parameters
    ----------
    error : ModuleNotFoundError
        The failure of an import.
    needed_by : str
        What the user asked for, to begin the message with.
    extra : str, optional
        The extra of fastcbm that brings the library. Without one, a full install has it.
    """
    from importlib import metadata

    if not error.name or error.name.partition(".")[0] in {"fastcbm", *sys.stdlib_module_names}:
        return error
    installed = next(iter(metadata.distributions(name="fastcbm")), None)
    if not (installed and installed.version.endswith("+light")):
        target = f'".[{extra}]"' if extra else "."
        return FastcbmError(
            f"{needed_by} needs {error.name}. In fastcbm's folder, run: pip install {target}"
        )
    # The light wheel lists a library's smallest extra first. PyPI cannot have a version with "+",
    # so pip adds to the fastcbm that is installed, and never fetches another.
    pattern = rf'^{re.escape(error.name)}\b.*extra == "(\w+)"'
    listed = re.search(pattern, "\n".join(installed.requires or ()), re.I | re.M)
    extra = extra or (listed[1] if listed else "full")
    return FastcbmError(
        f"{needed_by} needs {error.name}, which the light install leaves out. "
        f'Run: pip install "fastcbm[{extra}]=={installed.version}"'
    )
