"""Every setting, with its type, default, help and bounds."""

# ruff: noqa: RUF009
# That rule cannot know that `option` makes a dataclass field.

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from fastcbm.config.option import Settings, option
from fastcbm.cores import usable_cores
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
Recurrent = Literal["mix", "attention", "mean", "serial", "none"]
ConvPooling = Literal["max", "attention"]
Size = Literal["paper", "small"]
Task = Literal["classification", "multi-label", "regression"]
TaskChoice = Literal["auto", "classification", "multi-label", "regression"]
RecipeName = Literal["default", "plain", "paper"]
AugmentMethod = Literal["synonym", "insert", "swap", "delete", "translate"]
ClassWeights = Literal["none", "balanced"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
Precision = Literal["fp32", "bf16", "int8"]
PrecisionChoice = Literal["auto", "fp32", "bf16", "int8"]
OutputFormat = Literal["jsonl", "json", "csv", "tsv", "parquet", "xlsx", "lines", "fasttext"]
Format = Literal[OutputFormat, "documents"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
DEFAULT_ARCH: Arch = "cbm+ngram"

WIDTH_STEP = 16  # The floats in the widest vector register.


def cache_folder() -> Path:
    """Return the folder for what fastcbm can make again, such as a teacher's answers."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fastcbm")


@dataclass(frozen=True)
class NetworkConfig(Settings):
    """The shape of the network. The defaults are CBM's."""

    conv_windows: tuple[int, ...] = option((2, 3, 4, 5), "The tokens that each convolution spans.")
    deep_branches: int = option(
        3, "How many convolutions, counted from the last, are followed by a second.", least=0
    )
    channels: int = option(256, "The width of each convolution, a multiple of 16.")
    hidden: int = option(256, "The width of the Bi-LSTM, a multiple of 16.")
    heads: int = option(8, "The number of attention heads.", least=1)
    head_width: int = option(64, "The width of each attention head, a multiple of 16.")
    window_tokens: int = option(
        512, "A longer text is cut into windows of at most this many tokens.", least=1, most=4096
    )
    recurrent: Recurrent = option(
        "mix",
        "What reads the Bi-LSTM: MIX attention, plain attention, a mean, or in serial the "
        "convolution.",
    )
    conv_pooling: ConvPooling = option("max", "How a convolution's outputs become one vector.")
    dense_units: int = option(
        0, "The width of an extra ReLU layer before the output, or 0 for none.", least=0
    )
    fixed_channel: bool = option(
        False, "Whether the embeddings come twice, with the first copy left as it started."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("channels", "hidden", "head_width"):
            width = getattr(self, name)
            if width <= 0 or width % WIDTH_STEP:
                raise InputError(f"`{name}` must be a multiple of {WIDTH_STEP}, not {width}.")
        if self.conv_windows or self.recurrent != "attention":
            narrowest = min(self.conv_windows, default=0)
            if not isinstance(narrowest, int) or narrowest < 1:
                raise InputError(f"Every conv window must be at least 1, not {narrowest!r}.")
        front = len(self.conv_windows), self.deep_branches, self.recurrent
        if self.conv_pooling == "attention" and front != (1, 0, "none"):
            raise InputError("Attention pools one conv window, with no deep or recurrent branch.")
        if self.deep_branches > front[0]:
            raise InputError(f"`deep_branches` must be between 0 and {front[0]}, not {front[1]}.")

    @property
    def attends(self) -> bool:
        """Whether the Bi-LSTM's states go through `mix_attention`."""
        return self.recurrent in ("mix", "attention")

    @property
    def conv_width(self) -> int:
        return len(self.conv_windows) * self.channels

    @property
    def joined_width(self) -> int:
        """The width of the branches' features, once they are one vector."""
        if self.attends:
            return self.heads * self.head_width
        return self.hidden if self.recurrent == "mean" else self.conv_width


SIZES: dict[Size, NetworkConfig] = {
    "paper": NetworkConfig(),
    "small": NetworkConfig(channels=128, hidden=128, heads=4),  # The narrowest that CUDA covers.
}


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


class Unnamed(tuple[str, ...]):
    """The default of a field's name. Unlike the same name from a user, it yields to a model's."""


_CSV, _TABLES = ("csv", "tsv"), ("csv", "tsv", "xlsx")
_ENCODED = tuple(name for name in get_args(Format) if name not in ("parquet", "xlsx"))


@dataclass(frozen=True)
class ReadSettings(Settings):
    """How files are read, and where a record keeps its text and label."""

    panel = "Reading"

    text_fields: tuple[str, ...] = option(
        Unnamed(["text"]),
        "The field that holds the text, or its column's number from 1. Several are joined.",
        shown="what the model was trained on, or else text",
        flag="text-field",
        common=True,
    )
    label_field: str | tuple[str, ...] = option(
        Unnamed(["label"]),
        "The field that holds the label, or its column's number. Several are a column for each "
        "label, of 0 and 1 or of probabilities.",
        shown="what the model was trained on, or else label",
        needs=("labels",),
        common=True,
    )
    label_separator: str | None = option(
        None, "What stands between several labels in one cell.", metavar="TEXT", needs=("labels",)
    )
    format: Format | None = option(None, "The input's format.", shown="as its extension says")
    encoding: str = option(
        "utf-8", "The input's encoding, such as cp1252 for a CSV from Excel.", needs=_ENCODED
    )
    header: bool | None = option(
        None,
        "Whether a table's first row names its columns.",
        shown="to expect a header, and to stop if it looks like a record",
        needs=_TABLES,
    )
    skip_rows: int = option(
        0, "The number of rows above the table, such as a title.", least=0, needs=_TABLES
    )
    delimiter: str | None = option(
        None,
        "The character between cells, or tab.",
        shown="as the header shows",
        metavar="CHAR",
        needs=_CSV,
    )
    quote: str | None = option(
        None,
        "The character around a quoted cell, or none.",
        shown="the double quote, unless a TSV uses it as plain text",
        needs=_CSV,
        metavar="CHAR",
    )
    sheet: str | None = option(
        None, "The sheet to read, if a workbook has several.", needs=("xlsx",)
    )
    weight_field: str | None = option(
        None,
        "The field that says how much each record counts in training.",
        needs=("training labels",),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if not (self.text_fields and self.label_fields):
            raise InputError("`text_fields` and `label_field` must each name a field.")
        if self.label_separator and len(self.label_fields) > 1:
            raise InputError("`label_separator` splits one `label_field`, and there are several.")
        quote = None if self.quote == "none" else self.quote
        for name, mark in ("delimiter", self.delimiter), ("quote", quote):
            if mark is not None and (len(mark) != 1 or mark in "\r\n"):
                raise InputError(f"`{name}` must be one character, not {mark!r}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InputError(
                f"{self.encoding!r} is no known encoding. Try cp1252 or utf-16."
            ) from None

    @property
    def label_fields(self) -> tuple[str, ...]:
        """`label_field` as a tuple, even where it is one name."""
        return (self.label_field,) if isinstance(self.label_field, str) else self.label_field


@dataclass(frozen=True)
class AnswerSettings(Settings):
    """What classifying adds to a record, and which records it keeps."""

    panel = "Answers"

    prefix: str = option("predicted_", "The start of the new fields' names.", metavar="TEXT")
    top_k: int | None = option(
        None, "Add this many of the likeliest labels, and their scores.", least=1
    )
    all_scores: bool = option(False, "Add every label's score.")
    abstain_below: float = option(0.0, "Give no label at a score under this.", least=0, most=1)
    keep: tuple[str, ...] = option(
        (), "Write only the records that are given this label.", metavar="LABEL", common=True
    )
    min_score: float | None = option(
        None, "Write only the records with at least this score.", common=True
    )
    explain: bool = option(False, "Add the spans of the text that drove each answer.")

    @property
    def filters(self) -> bool:
        """Whether some records may be left out."""
        return bool(self.keep) or self.min_score is not None


@dataclass(frozen=True)
class Shard:
    """One of several equal parts of a job's input.

    Parameters
    ----------
    index : int
        Which part, from 0.
    count : int
        The number of parts.
    """

    index: int
    count: int

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise InputError(
                f"There is no shard {self.index}/{self.count}. They count from 0, as in 0/4 to 3/4."
            )


@dataclass(frozen=True)
class RunSettings(Settings):
    """Where and how a model is run."""

    panel = "Speed"

    precision: PrecisionChoice = option(
        "auto",
        "The network's arithmetic. auto is the fastest that this machine has and that training "
        "found faithful.",
    )
    threads: int | None = option(
        None, "The number of threads.", least=1, most=1024, shown="every usable core"
    )
    device: DeviceChoice = option("auto", "Where to run. auto takes a GPU if torch can use one.")
    cache_megabytes: int | None = option(
        None,
        "The memory for the cached rows of the network's first layer.",
        least=0,
        shown="192, or 24 for each thread if that is more",
        flag=False,
    )
    fast: bool = option(
        False, "Let the n-gram branch alone answer the texts that it is sure of.", common=True
    )
    network_share: float | None = option(
        None,
        "Send only about this share of the texts, the hardest, on to the network.",
        least=0,
        most=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.device == "cuda" and self.precision == "int8":
            raise InputError(
                'There is no int8 on a GPU. Use `precision="bf16"`, or `device="cpu"`.'
            )
        if self.fast and self.network_share is not None:
            raise InputError("`fast` chooses the network's share. Give it or `network_share`.")

    @property
    def cache_bytes(self) -> int:
        """The size of the first layer's cache."""
        return (self.cache_megabytes or max(192, 24 * self.thread_count)) << 20

    @property
    def thread_count(self) -> int:
        """`threads`, with its default worked out."""
        return usable_cores() if self.threads is None else self.threads


@dataclass(frozen=True)
class AugmentSettings(Settings):
    """How changed copies of a text are made."""

    panel = "Augmentation"

    copies: int = option(
        4, "The number of changed copies of each text.", least=1, most=100, needs=("augment",)
    )
    methods: tuple[AugmentMethod, ...] = option(
        ("synonym", "insert", "swap", "delete"),
        "How a copy is changed. The copies take several methods in turn.",
        shown="all but translate",
        flag="method",
        needs=("augment",),
    )
    word_share: float = option(
        0.1,
        "The share of a text's words that a copy changes, and one at least.",
        least=0,
        most=1,
        needs=("synonym", "insert", "swap", "delete"),
    )
    translators: tuple[str, ...] = option(
        ("Helsinki-NLP/opus-mt-en-de", "Helsinki-NLP/opus-mt-de-en"),
        "Two Hugging Face models: one to translate a text, and one to translate it back.",
        shown="Opus-MT, through German",
        flag="translator",
        needs=("translate",),
        metavar="MODEL",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.methods:
            raise InputError("`methods` must name one method at least.")
        if len(self.methods) > self.copies and self.methods != AugmentSettings.methods:
            raise InputError(
                f"Each copy takes one method. Give `copies={len(self.methods)}` or more."
            )
        if len(self.translators) != 2:
            raise InputError(
                "`translators` takes two models: for the way out, and for the way back."
            )
        if self.translators != AugmentSettings.translators and "translate" not in self.methods:
            raise InputError('`translators` needs `methods="translate"`.')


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
        None, "The last layer.", shown="svm in cnn-svm and ngram, else softmax; or that of `init`"
    )
    class_weights: ClassWeights = option(
        "none", "With balanced, every class counts as much, however rare it is."
    )
    init: str | None = option(
        None,
        "A trained model to go on from. It brings its shape, embeddings and preprocessing.",
        metavar="FILE",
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
        "The pretrained start: auto for the English one where it suits the texts and the network, "
        "none, or a file from fastcbm pretrain.",
        metavar="auto|none|FILE",
        **_NETWORK,
    )
    embeddings: str | None = option(
        None,
        "Train a network from scratch on these word vectors: minilm, none, cbow, a word-vector "
        "file, or a BERT-style hub model or folder.",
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
        ("intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"),
        "A sentence encoder to imitate, as a Hugging Face id or folder. The first counts double.",
        shown="e5-small-v2 and all-MiniLM-L6-v2",
        flag="teacher",
        metavar="MODEL",
        common=True,
    )
    size: Size = option("paper", "The network's size. small is half as wide.", common=True)
    encoder: str = option(
        "auto",
        "An encoder to go on from. auto is the English one, if the first teacher suits it.",
        metavar="auto|none|FILE",
    )
    epochs: int = option(4, "The number of passes over the texts.", least=1)
    batch_size: int = option(128, "The number of texts in a step.", least=1)
    learning_rate: float = option(0.002, "The optimiser's peak learning rate.", least=1e-9, most=10)
    seed: int = option(0, "Seeds every random choice.", least=0, most=2**63 - 1)
