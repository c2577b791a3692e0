// Turns words into token ids: whole, or as WordPiece's longest matches.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fastcbm::text {

class Vocabulary {
 public:
  // `lines` holds one token a line; a token's id is its line number.
  // With `pieces_anywhere`, no "##" marks the pieces inside a word: any token may stand there.
  Vocabulary(std::u32string lines, int32_t unknown, bool wordpiece, bool pieces_anywhere);

  // How many characters of a word a token takes. The unknown one counts as one.
  size_t length_of(int32_t id) const { return id == unknown_ ? 1 : lengths_[id]; }

  void append_ids(std::u32string_view word, bool is_ascii, std::vector<int32_t>& ids) const;

 private:
  static constexpr int32_t kAbsent = -1;

  struct Slot {
    uint32_t check = 0;
    int32_t id = kAbsent;
    uint32_t start = 0;
    uint32_t length = 0;
  };

  // The slot that holds the piece, or the empty one where it belongs.
  size_t locate(uint64_t hash, std::u32string_view piece) const;
  void append_pieces(std::u32string_view word, std::vector<int32_t>& ids) const;

  std::u32string lines_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> lengths_;
  uint64_t inside_seed_;
  size_t longest_ = 0;
  int32_t unknown_;
  bool wordpiece_;
};

}  // namespace fastcbm::text
