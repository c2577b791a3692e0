"""The n-gram branch as ONNX nodes. csrc/text/ngram.h defines it, and ngram.cpp has its hashes.

A model keeps only the hashes of its features. So the graph takes a text's characters, each as twice
its code point plus one if it continues a word, and hashes them itself.

Some runtimes, such as OpenVINO, quietly compute 64-bit integers in 32 bits or as floats. So a hash
is here a row of floats: its 64 bits, or four limbs of 16. No sum passes 2**24, so each is exact.
"""

import numpy as np
from numpy.typing import NDArray

from fastcbm.branches.graph import FLOAT, INT64, Exported, Graph, Value
from fastcbm.branches.ngram.branch import NgramBranch, from_bf16
from fastcbm.text.export.tokenizers import character_tokenizer, punctuation, standing_alone

_SEED, _EDGE, _STEP = 0xA4093822299F31D0, 0x082EFA98EC4E6C89, 0x9E3779B97F4A7C15
_PAIR_LEFT, _PAIR_RIGHT = 0xD6E8FEB86659FD93, 0x9FB21C651E98DF25
_RUN_SEED, _RUN_WEIGHT, _LONGEST_RUN = 0x452821E638D01377, 0.5, 4
_STEM_LENGTH = 5
_LAST_POINT = 0x32400  # The tokenizer gives none above it.
_LIMBS, _LIMB_BITS = 4, 16
# A feature is told by the upper two pieces of 24 bits in its hash, which a float holds whole.
_KEY_BITS, _KEY_SHIFTS = 24, np.array([40, 16], np.uint64)
_PLACES = np.arange(64)


def _limbs(number: int) -> NDArray[np.float32]:
    return np.array([number % 2**64], "<u8").view("<u2").astype(np.float32)


def _bits(limbs: Value, rotation: int = 0) -> Value:
    """Return the bits of each row of limbs, rotated left. What overflows a limb is ignored."""
    limb, bit = divmod((_PLACES - rotation) % 64, _LIMB_BITS)
    return _lowest_bit(limbs @ ((np.arange(_LIMBS)[:, None] == limb) * 0.5**bit))


def _lowest_bit(numbers: Value) -> Value:
    return numbers.graph.Floor(numbers) - 2.0 * numbers.graph.Floor(numbers * 0.5)


def _times(bits: Value, factor: int) -> Value:
    """Return the limbs of a product. Each holds its right 16 bits, and above them its carry."""
    sums = limbs = bits @ np.stack([_limbs(factor << place) for place in range(64)])
    for _ in range(_LIMBS - 1):
        limbs = sums + bits.graph.Floor(limbs * 0.5**_LIMB_BITS) @ np.eye(_LIMBS, k=1)
    return limbs


def _extended(hashes: Value, points: Value) -> Value:
    added = _lowest_bit(points.as_(FLOAT) * 0.5**_PLACES)
    return _times(hashes.graph.Abs(_bits(hashes, 23) - added), _STEP)


def _paired(left: Value, right: Value) -> Value:
    mixed = _bits(_times(_bits(left), _PAIR_LEFT), 31)
    return _times(left.graph.Abs(mixed - _bits(right)), _PAIR_RIGHT)


def _scan_characters(graph: Graph, ids: Value) -> list[Value]:
    """Give each character its word's hash and length so far, and the previous word's hash."""
    step, widths = Graph("step"), {"hash": _LIMBS, "length": 1, "before": _LIMBS}
    hashes, length, before = (step.input(name, FLOAT, [None, n]) for name, n in widths.items())
    character = step.input("id", FLOAT, [None, 1])
    continues = _lowest_bit(character) > 0.0
    results = (
        _extended(step.Where(continues, hashes, _limbs(_SEED)), character * 0.5),
        step.Where(continues, length + 1.0, 1.0),
        step.Where(continues, before, hashes),
    )
    for purpose in "next", "each":
        for (name, width), result in zip(widths.items(), results, strict=True):
            step.output(result, f"{purpose}_{name}", FLOAT, [None, width])
    zeros = graph.zeros(np.float32, ids.size(0), 1)
    edges = zeros + _limbs(_EDGE)
    return graph.node(
        "Scan",
        *(edges, zeros, edges, ids.as_(FLOAT).expanded(2)),
        outputs=6,
        body=step.proto(),
        num_scan_inputs=1,
        scan_input_axes=[1],
        scan_output_axes=[1, 1, 1],
    )[3:]


def _character_runs(graph: Graph, ids: Value) -> list[tuple[Value, Value, Value]]:
    """Return the texts, hashes and weights of the character n-grams of each length.

    All texts become one row of characters. A run that may not be has the weight 0.
    """

    def before(values: Value) -> Value:
        return graph.Gather(values, graph.Max(graph.Range(0, values.size(0), 1) - 1, 0))

    def where(flags: Value) -> Value:
        return graph.Gather(graph.NonZero(flags), 0)

    # The padding after each text stays, as an empty word that a space comes before.
    follows = graph.Slice(graph.Pad(ids, [0, 1, 0, 0], 1), [0], [-1], [1]) > 0
    places = graph.Transpose(graph.NonZero(follows))
    found = graph.GatherND(ids, places)
    points, starts = found / 2, 1 - found % 2
    first_points = graph.Gather(points, where(starts > 0))
    alone = graph.Gather(standing_alone()[:_LAST_POINT].astype(np.int8), first_points).as_(INT64)
    after_alone = graph.Slice(graph.Pad(alone, [1, 0]), [0], [-1])
    spaces = starts * graph.Gather(1 - alone * after_alone, graph.CumSum(starts, 0) - 1)
    pairs = graph.Concat((spaces * ord(" ")).expanded(1), points.expanded(1), axis=1)
    kept = where((row := graph.Reshape(pairs, [-1])) > 0)
    row, texts = graph.Gather(row, kept), graph.Gather(graph.Gather(places, 0, axis=1), kept / 2)

    is_letter = 1.0 - graph.Equal(row, ord(" ")).as_(FLOAT)
    hashes = _extended(graph.constant(_limbs(_RUN_SEED)[None]), row.expanded(1))
    runs, weights, inside = [], graph.Max(is_letter, before(is_letter)), is_letter
    for _ in range(_LONGEST_RUN - 1):
        hashes, inside = _extended(before(hashes), row.expanded(1)), before(inside)
        runs.append((texts, hashes, weights * _RUN_WEIGHT))
        weights = weights * inside
    return runs


def _occurrences(graph: Graph, model: NgramBranch, ids: Value) -> list[Value]:
    """Return the text, key and weight of each occurrence of a feature, and 1 for a word."""
    ids = graph.Pad(ids, [0, 0, 0, 1])  # A batch may have no column.
    following = graph.Pad(graph.Slice(ids, [1], [2**31 - 1], [1]), [0, 0, 0, 1])
    hashes, lengths, before = _scan_characters(graph, ids)
    real, fifth = ids > 0, graph.Equal(graph.Squeeze(lengths, [2]), float(_STEM_LENGTH))
    stems = graph.Transpose(graph.NonZero(real & fifth))
    words = graph.Transpose(graph.NonZero(real & (following % 2 < 1)))
    # An empty text gets an end too, which no model knows: OpenVINO's Unique needs some input.
    last = graph.Max(real.as_(INT64).sum(1) - 1, 0)
    ends = graph.Concat(graph.Range(0, ids.size(0), 1).expanded(1), last.expanded(1), axis=1)
    is_word = graph.Gather(
        ~punctuation()[:_LAST_POINT] * np.int8(1), graph.GatherND(ids, words) / 2
    )
    is_long = graph.GatherND(lengths, words).sum(1) > 1.0
    is_word = graph.Max(is_word.as_(FLOAT), is_long.as_(FLOAT))
    kinds = [
        (stems, _extended(graph.GatherND(hashes, stems), graph.constant(ord(" ")))),
        (words, graph.GatherND(hashes, words)),
        (words, _paired(graph.GatherND(before, words), graph.GatherND(hashes, words))),
        (ends, _paired(graph.GatherND(hashes, ends), graph.constant(_limbs(_EDGE)[None]))),
    ]
    owners = [graph.Gather(places, 0, axis=1) for places, _ in kinds]
    ones = [(texts >= 0).as_(FLOAT) for texts in owners]  # OpenVINO makes 1 of no zeros plus 1.
    parts = list(zip(owners, (limbs for _, limbs in kinds), ones, strict=True))
    parts += _character_runs(graph, ids) if model.with_characters else []
    texts, limbs, weights = (graph.Concat(*column, axis=0) for column in zip(*parts, strict=True))
    powers = _PLACES[:, None] - _KEY_SHIFTS.astype(np.int64)
    counts = (powers >= 0) & (powers < _KEY_BITS) & (_PLACES[:, None] >= 32 * model.has_short_keys)
    others = graph.zeros(np.float32, texts.size(0) - stems.size(0) - words.size(0))
    flags = graph.Concat(ones[0], is_word, others, axis=0)
    return [texts, _bits(limbs) @ (2.0**powers * counts), weights, flags]


def _look_up(graph: Graph, model: NgramBranch, keys: Value) -> Value:
    """Find each key's feature by binary search. An unknown one gets the number of features."""
    order, unknown = model.keys.argsort(), len(model.keys)
    pieces = (model.keys[order, None] >> _KEY_SHIFTS) % 2**_KEY_BITS
    table = graph.constant(np.vstack([pieces, [2.0**_KEY_BITS, 0]]))  # No key reaches the last.

    def compared(place: Value) -> Value:
        return ((keys - graph.Gather(table, place)) * [2.0**_KEY_BITS, 1.0]).sum(1)

    place = graph.zeros(np.int64, keys.size(0))
    for bit in reversed(range(unknown.bit_length())):
        further = graph.Min(place + (1 << bit), unknown)
        place = graph.Where(compared(further) < 0.0, place, further)
    features = graph.Gather(np.append(order, unknown).astype(np.int32), place).as_(INT64)
    return graph.Where(graph.Equal(compared(place), 0.0), features, unknown)


def export_ngrams(graph: Graph, branch: NgramBranch) -> Exported:
    """Add the inputs and the nodes of an n-gram `branch` to the `graph`."""
    ids = graph.input("ngram_ids", INT64, ["texts", "characters"])
    tokenizer = character_tokenizer(branch.rules)
    margins, familiarity = _margins(graph, branch, ids)
    return Exported(margins, ids.sum(1), familiarity, ".ngram-tokenizer.json", tokenizer)


def _margins(graph: Graph, model: NgramBranch, ids: Value) -> tuple[Value, Value]:
    texts, keys, importance, is_word = _occurrences(graph, model, ids)
    both = graph.Concat(keys, texts.as_(FLOAT).expanded(1), axis=1)
    _, first, _, counts = graph.node("Unique", both, outputs=4, axis=0)
    texts, features = graph.Gather(texts, first), _look_up(graph, model, graph.Gather(keys, first))
    values = (1.0 + graph.Log(counts.as_(FLOAT))) * graph.Gather(model.idf, features)
    values *= graph.Gather(importance, first)

    def by_text(terms: Value) -> Value:
        start = graph.zeros(np.float32, ids.size(0))
        return graph.ScatterElements(start, texts, terms, reduction="add")

    values = values / graph.Sqrt(graph.Gather(by_text(values * values), texts))
    words = graph.Gather(is_word, first)
    known = by_text(words * (features < len(model.keys)).as_(FLOAT))

    # A feature has an entry for some of the blocks of outputs, and an unknown one for none.
    starts = graph.constant(np.append(model.starts, model.starts[-1]))
    width = model.width
    blocks = -(-len(model.bias) // width)
    start, end = (graph.Gather(starts, place).as_(INT64) for place in (features, features + 1))
    found = graph.NonZero(graph.constant(np.arange(blocks)[None]) < (end - start).expanded(1))
    terms = graph.Gather(found, 0)
    entries = graph.Gather(start, terms) + graph.Gather(found, 1)
    weights = from_bf16(model.weights)
    parts = graph.Gather(weights, entries) * graph.Gather(values, terms).expanded(1)
    rows = graph.Gather(texts, terms) * blocks + graph.Gather(model.blocks, entries).as_(INT64)
    owners = graph.Expand(rows.expanded(1), graph.Shape(parts))
    sums = graph.zeros(np.float32, ids.size(0) * blocks, width)
    sums = graph.ScatterElements(sums, owners, parts, reduction="add")
    margins = graph.Slice(graph.Reshape(sums, [-1, blocks * width]), [0], [len(model.bias)], [1])
    return margins + model.bias, known / graph.Max(by_text(words), 1.0)
