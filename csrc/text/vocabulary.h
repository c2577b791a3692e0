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
  Vocabulary(std::u32string lines, int32_t unknown, bool wordpiece);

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
  size_t longest_ = 0;
  int32_t unknown_;
  bool wordpiece_;
};

}  // namespace fastcbm::text
