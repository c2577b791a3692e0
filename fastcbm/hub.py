"""Safe loading and clear errors for every use of the Hugging Face libraries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pickle import UnpicklingError
from typing import Any

from fastcbm.errors import FastcbmError, InputError

_LONGEST_TIMEOUT = 2_000_000  # The hub's client waits in milliseconds, which must fit 31 bits.


def _bound_timeout() -> None:
    """Keep a huge HF_HUB_ETAG_TIMEOUT, meant as no limit, from making connections fail."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT)


@contextmanager
def downloading(
    name: str, if_unknown: str, if_lacking: str, if_offline: str = ""
) -> Iterator[None]:
    """Turn the hub client's failures into fastcbm's errors.

    Parameters
    ----------
    name : str
        The repository's id.
    if_unknown : str
        The message for a repository that does not exist.
    if_lacking : str
        The message for a file or branch that the repository does not have.
    if_offline : str
        Advice to add when the hub cannot be reached.
    """
    from huggingface_hub import errors

    _bound_timeout()
    try:
        yield
    except errors.GatedRepoError:
        raise InputError(
            f"{name} is gated. Ask for access on its page of the Hugging Face hub, "
            "then set HF_TOKEN to a token of that account."
        ) from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise InputError(if_unknown) from None
    except Exception as error:
        # The hub's client has no one class for network failures, and changes them between releases.
        lacking = isinstance(error, errors.EntryNotFoundError | errors.RevisionNotFoundError)
        if lacking and not isinstance(error, errors.LocalEntryNotFoundError):
            raise InputError(if_lacking) from None
        cause = type(error).__name__
        raise FastcbmError(
            f"Cannot reach the Hugging Face hub to download {name} ({cause}). {if_offline}".strip()
        ) from error


@contextmanager
def loading_model(transformers: Any, source: str, setting: str) -> Iterator[Callable[..., Any]]:
    """Yield `load(auto_class, **options)`, which never runs code that comes with a model.

    Parameters
    ----------
    transformers : Any
        The imported library.
    source : str
        The model's id on the hub, or its folder.
    setting : str
        The name of the setting that gave `source`, for error messages.
    """

    def load(auto_class: str, **options: object) -> Any:
        if auto_class.startswith("AutoModel"):
            # A pickle can hold code, and a config can name kernels to download and import.
            options |= {"weights_only": True}
            options |= {"attn_implementation": None, "experts_implementation": None}
        # Left unsaid, this is asked on standard input, where a piped text could answer it.
        options["trust_remote_code"] = False
        return getattr(transformers, auto_class).from_pretrained(source, **options)

    _bound_timeout()
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield load
    except Exception as error:  # Each broken file fails in its own parser's way.
        cause = str(error).partition("\n")[0] or f"{type(error).__name__}."
        if "trust_remote_code" in str(error) or isinstance(error, UnpicklingError):
            cause = "It needs custom code, or more than tensors, and fastcbm runs no model's code."
        raise InputError(
            f"Cannot load the {setting.removesuffix('s')} {source}: {cause} "
            f"`{setting}` takes the id or folder of a model that transformers itself supports."
        ) from error
    finally:
        logging.set_verbosity(verbosity)


def whole_characters(text: str) -> str:
    """Drop lone surrogates, which a Python string can hold but the tokenizers library refuses."""
    return text.encode(errors="ignore").decode()
