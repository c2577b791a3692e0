#include "text/vocabulary.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "text/hash.h"

namespace fastcbm::text {
namespace {

// BERT's limit. It bounds the work a character can cost, and marks hashes and base64 as unknown.
constexpr size_t kLongestWord = 100;

// A piece that starts a word and the same piece inside one ("##ing") hash from different seeds.
constexpr uint64_t kStartSeed = 0x243F6A8885A308D3, kInsideSeed = 0x13198A2E03707344;

}  // namespace

Vocabulary::Vocabulary(std::u32string lines, int32_t unknown, bool wordpiece, bool pieces_anywhere)
    : lines_(std::move(lines)),
      inside_seed_(pieces_anywhere ? kStartSeed : kInsideSeed),
      unknown_(unknown),
      wordpiece_(wordpiece) {
  const size_t count = std::count(lines_.begin(), lines_.end(), U'\n') + 1;
  if (unknown < 0 || size_t(unknown) >= count) throw std::invalid_argument("no such unknown token");
  slots_.resize(std::bit_ceil(2 * count));
  for (size_t id = 0, start = 0; id < count; ++id) {
    const size_t end = std::min(lines_.find(U'\n', start), lines_.size());
    auto piece = std::u32string_view(lines_).substr(start, end - start);
    const bool inside = wordpiece && piece.size() > 2 && piece.starts_with(U"##");
    if (inside) piece.remove_prefix(2);
    const uint64_t hash = hash_of(inside ? inside_seed_ : kStartSeed, piece);
    lengths_.push_back(piece.size());
    slots_[locate(hash, piece)] = {uint32_t(hash), int32_t(id), uint32_t(end - piece.size()),
                                   uint32_t(piece.size())};
    longest_ = std::max(longest_, std::min(piece.size(), kLongestWord));
    start = end + 1;
  }
}

size_t Vocabulary::locate(uint64_t hash, std::u32string_view piece) const {
  const size_t mask = slots_.size() - 1;
  for (size_t index = hash >> 32 & mask;; index = (index + 1) & mask) {
    const Slot& slot = slots_[index];
    if (slot.id == kAbsent) return index;
    if (slot.check == uint32_t(hash) &&
        piece == std::u32string_view(&lines_[slot.start], slot.length)) {
      return index;
    }
  }
}

void Vocabulary::append_ids(std::u32string_view word, bool is_ascii,
                            std::vector<int32_t>& ids) const {
  const int32_t whole = slots_[locate(hash_of(kStartSeed, word), word)].id;
  if (whole != kAbsent) return ids.push_back(whole);
  // A long run in another script is a sentence without spaces, and worth splitting.
  if (!wordpiece_ || (is_ascii && word.size() > kLongestWord)) return ids.push_back(unknown_);
  append_pieces(word, ids);
}

// BERT gives up a whole word for one unknown character. Here "great" survives a new emoji after it.
void Vocabulary::append_pieces(std::u32string_view word, std::vector<int32_t>& ids) const {
  uint64_t hashes[kLongestWord + 1] = {kStartSeed};
  for (bool after_unknown = false; !word.empty();) {
    size_t length = std::min(word.size(), longest_);
    for (size_t i = 0; i < length; ++i) hashes[i + 1] = extend_hash(hashes[i], word[i]);
    int32_t id = kAbsent;
    while (length > 0 &&
           (id = slots_[locate(hashes[length], word.substr(0, length))].id) == kAbsent) {
      --length;
    }
    const bool unknown = id == kAbsent;
    if (!(unknown && after_unknown)) ids.push_back(unknown ? unknown_ : id);
    after_unknown = unknown;
    hashes[0] = unknown ? kStartSeed : inside_seed_;
    word.remove_prefix(unknown ? 1 : length);
  }
}

}  // namespace fastcbm::text
