"""The settings for training a model and for pretraining an encoder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fastcbm.config.augmentation import AugmentSettings
from fastcbm.config.network import NetworkConfig, Size
from fastcbm.config.option import Settings, option
from fastcbm.config.sizes import size_in_bytes
from fastcbm.errors import InputError

Arch = Literal[
    "cbm+ngram",
    "cbm",
    "ngram",
    "cnn",
    "mcnn",
    "bilstm-attention",
    "mcnn-bilstm",
    "mcnn-bilstm-attention",
    "serial",
    "cnn-svm",
]
Head = Literal["softmax", "svm"]
Task = Literal["classification", "multi-label", "regression"]
TaskChoice = Literal["auto", "classification", "multi-label", "regression"]
RecipeName = Literal["default", "plain", "paper"]
ClassWeights = Literal["none", "balanced"]
DEFAULT_ARCH: Arch = "cbm+ngram"


@dataclass(frozen=True)
class Cleaning:
    """What a model leaves out of every text, in training and afterwards.

    Parameters
    ----------
    stop_words, drop_symbols, mask_digits
        As in `TrainSettings`, with the stop words spelled out.
    """

    stop_words: tuple[str, ...] = ()
    drop_symbols: bool = False
    mask_digits: bool = False

    @property
    def lack_of_text(self) -> str:
        """What to tell a user that a text with no tokens has."""
        return "no text" + " left by preprocessing" * bool(self.stop_words or self.drop_symbols)


NO_CLEANING = Cleaning()


TEACHING_PANEL = "Unlabelled texts and teachers"
_NETWORK: dict[str, Any] = {"panel": "Training the network", "needs": ("network",)}
_CLEANING: dict[str, Any] = {"panel": "Preprocessing, which the model keeps"}


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    """How a model is trained."""

    panel = "Model"

    arch: Arch | None = option(
        None,
        "The architecture. ngram trains in seconds.",
        shown=f"{DEFAULT_ARCH}, or that of `init`",
        common=True,
    )
    task: TaskChoice = option(
        "auto",
        "What a label is. auto is multi-label where labels are lists, or probabilities that add up "
        "to over 1, and else classification.",
        common=True,
    )
    head: Head | None = option(
        None,
        "The last layer.",
        shown="svm in cnn-svm, and in ngram with few labels; else softmax; or that of `init`",
    )
    class_weights: ClassWeights = option(
        "none", "With balanced, every class counts as much, however rare it is."
    )
    init: str | None = option(
        None,
        "A trained model to go on from. It brings its shape, embeddings and preprocessing.",
        metavar="FILE",
    )
    max_size: str | int | None = option(
        None,
        "The largest that the model's file may be, such as 2MB. A model that would be larger is "
        "pruned and rounded.",
        metavar="SIZE",
    )
    seed: int = option(
        0, "Seeds every random choice, so that a run can be repeated.", least=0, most=2**63 - 1
    )
    classes: str | tuple[str, ...] = option(
        (),
        "The classes, for texts with few labels or none: names separated by commas, or a file with "
        "a label and a description for each. In Python, also a list, or a dict of descriptions.",
        metavar="A,B,C|FILE",
        repeats=False,
        common=True,
    )
    teacher: str | None = option(
        None,
        "A model to learn from: a Hugging Face id or folder, or its name at `teacher_url`.",
        metavar="MODEL",
        panel=TEACHING_PANEL,
    )
    teacher_url: str | None = option(
        None,
        "An OpenAI-compatible server that runs the teacher, such as http://localhost:8080/v1. "
        "Texts are sent there, with the key in OPENAI_API_KEY.",
        metavar="URL",
        panel=TEACHING_PANEL,
    )
    prompt: str | None = option(
        None,
        "Your own instructions for the teacher at `teacher_url`, or a file that has them.",
        shown="made from the classes",
        metavar="TEXT|FILE",
        panel=TEACHING_PANEL,
    )
    budget: int | None = option(
        None,
        "The most unlabelled texts that the teacher, or else self-training, labels.",
        least=1,
        shown="1,000 at `teacher_url`, a million for a classifier, and otherwise 20,000",
        panel=TEACHING_PANEL,
    )
    size: Size | None = option(
        None,
        "The network's size. small is half as wide.",
        shown="paper, or that of `init`",
        **_NETWORK,
    )
    network: NetworkConfig | None = option(
        None, "Any other shape of the network, in place of `size`.", flag=False
    )
    encoder: str = option(
        "auto",
        "The pretrained start: auto for the one in the package, fitted to the texts' language, "
        "none, or a file from fastcbm pretrain.",
        metavar="auto|none|FILE",
        **_NETWORK,
    )
    embeddings: str | None = option(
        None,
        "Train a network from scratch on these word vectors: minilm, none, cbow, a word-vector "
        "file, or a hub model or folder with a tokenizer.json.",
        shown="the encoder's. It is minilm with no encoder, cbow in cnn-svm, and none with "
        '`recipe="paper"`',
        **_NETWORK,
    )
    recipe: RecipeName = option(
        "default",
        "How the network is optimised. plain is quicker than default, and paper is CBM's SGD.",
        **_NETWORK,
    )
    epochs: int = option(
        30,
        "The most epochs. Fine-tuning takes five or fewer, and other training stops once the "
        "validation score no longer improves.",
        least=1,
        **_NETWORK,
    )
    batch_size: int | None = option(
        None,
        "The number of texts in a step.",
        least=1,
        shown="32, or 64 from 20,000 texts on",
        **_NETWORK,
    )
    learning_rate: float | None = option(
        None,
        "The optimiser's learning rate.",
        least=1e-9,
        most=10,
        shown='up to 0.0015 in fine-tuning, 0.001 from scratch, and 0.01 with `recipe="paper"`',
        **_NETWORK,
    )
    stop_words: str | tuple[str, ...] = option(
        (),
        "Words to leave out: english, a file with a word on each line, or in Python a list.",
        metavar="english|FILE",
        repeats=False,
        **_CLEANING,
    )
    drop_symbols: bool = option(False, "Leave out punctuation and symbols.", **_CLEANING)
    mask_digits: bool = option(False, "Mask numbers, so that 15.80 reads as ##.##.", **_CLEANING)
    augment: bool | AugmentSettings = option(
        False, "Add changed copies of the training texts.", panel=AugmentSettings.panel
    )

    def __post_init__(self) -> None:
        if isinstance(self.classes, Mapping):
            object.__setattr__(self, "classes", tuple(self.classes.items()))
        super().__post_init__()
        if self.max_size is not None:
            size_in_bytes(self.max_size, "max_size")
        if self.teacher_url and not self.teacher:
            raise InputError("`teacher_url` needs `teacher`, the model's name at that server.")
        if self.prompt and not self.teacher_url:
            raise InputError("`prompt` is for a language model, which `teacher_url` names.")
        if self.task == "regression" and self.classes and not self.teacher_url:
            raise InputError("Regression has `classes` only as the scale for `teacher_url`.")
        if self.embeddings and self.encoder not in ("auto", "none"):
            raise InputError("An `encoder` brings its own embeddings. Leave out `embeddings`.")
        if self.size and self.network:
            raise InputError("Give either `size` or `network`.")
        if self.task == "regression" and self.class_weights != "none":
            raise InputError("Regression has no classes to weight. Leave out `class_weights`.")
        if self.task == "regression" and self.head:
            raise InputError("Regression has neither a softmax nor an SVM. Leave out `head`.")

    @property
    def augmentation(self) -> AugmentSettings | None:
        """How the copies are made, or None if there are to be none."""
        if isinstance(self.augment, AugmentSettings):
            return self.augment
        return AugmentSettings() if self.augment else None

    @property
    def max_bytes(self) -> int | None:
        """`max_size` as a number."""
        return None if self.max_size is None else size_in_bytes(self.max_size, "max_size")

    @property
    def questions(self) -> int:
        """`budget`, with its default worked out for the teacher at `teacher_url`."""
        return self.budget or 1000

    def check_has_answers(self) -> None:
        """Raise InputError unless there will be answers for `save_labels` to write."""
        if not self.teacher_url:
            raise InputError("`save_labels` writes the answers of the teacher at `teacher_url`.")

    def texts_per_step(self, texts: int) -> int:
        """Return `batch_size`, with its default worked out for a set of so many `texts`."""
        return self.batch_size or (64 if texts >= 20_000 else 32)


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(Settings):
    """How an encoder is pretrained."""

    panel = "Pretraining"

    teachers: tuple[str, ...] = option(
        (),
        "A sentence encoder to imitate, as a Hugging Face id or folder. The first counts double.",
        shown="e5-small-v2 and all-MiniLM-L6-v2 for English, and otherwise "
        "paraphrase-multilingual-MiniLM-L12-v2",
        flag="teacher",
        metavar="MODEL",
        common=True,
    )
    size: Size = option("paper", "The network's size. small is half as wide.", common=True)
    encoder: str = option(
        "auto",
        "An encoder to go on from. auto is the one in the package, fitted to the texts' language.",
        metavar="auto|none|FILE",
    )
    epochs: int = option(4, "The number of passes over the texts.", least=1)
    batch_size: int = option(128, "The number of texts in a step.", least=1)
    learning_rate: float = option(0.002, "The optimiser's peak learning rate.", least=1e-9, most=10)
    seed: int = option(0, "Seeds every random choice.", least=0, most=2**63 - 1)
