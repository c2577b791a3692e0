// Finds the words in 64 characters at once, as far as they are plain ASCII, which needs no
// normalising. A loop over the characters would mispredict the end of every word.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "text/lanes.h"

namespace fastcbm::text {

// So many code points may be read from the start of any word, however short it is.
constexpr size_t kReadable = 8;

struct AsciiBlock {
  static constexpr size_t kSize = 64;

  char32_t points[kSize + kReadable];
  uint64_t firsts, lasts;  // A bit for the first and the last character of each whole word.
  size_t used;             // How many characters those words and their spaces take.
  size_t plain;            // How many come before the first that is not plain.

  template <class Unit>
  AsciiBlock(const Unit* units, size_t length, bool lowercase, bool has_markup) {
    uint8_t bytes[kSize];
    const auto narrow = [&](size_t count) {
      for (size_t i = 0; i < count; ++i) bytes[i] = std::min<uint32_t>(units[i], 0xFF);
    };
    if (length >= kSize) {
      narrow(kSize);
    } else {
      std::ranges::fill(bytes, ' ');
      narrow(length);
    }

    const uint8_t to_lower = lowercase ? 'a' - 'A' : 0, is_markup = has_markup ? 0xFF : 0;
    uint64_t letters = 0, printed = 0, spaces = 0;
    for (size_t i = 0; i < kSize; i += sizeof(Bytes)) {
      Bytes lanes = load_lanes<Bytes>(bytes + i);
      const auto within = [&](uint8_t first, uint8_t last) {
        return Bytes(lanes - first) <= uint8_t(last - first);
      };
      const auto capitals = within('A', 'Z');
      const Bytes markup = Bytes((lanes == '<') | (lanes == '&')) & is_markup;
      letters |= byte_bits(capitals | within('a', 'z') | within('0', '9')) << i;
      printed |= byte_bits(Bytes(within('!', '~')) & ~markup) << i;
      spaces |= byte_bits((lanes == ' ') | within('\t', '\r')) << i;
      lanes |= Bytes(capitals) & to_lower;
      std::memcpy(bytes + i, &lanes, sizeof lanes);
    }
    std::ranges::fill(std::ranges::copy(bytes, points).out, std::end(points), 0);

    // A word is whole if a plain character follows it. Any other might join it, as an accent would.
    plain = std::countr_one(printed | spaces);
    const uint64_t marks = printed & ~letters, is_plain = plain ? ~0ull >> (kSize - plain) : 0;
    firsts = (marks | (letters & ~(letters << 1))) & is_plain;
    lasts = (marks | (letters & ~(letters >> 1))) & is_plain >> 1;
    const bool ends_in_word = plain && printed >> (plain - 1) & 1;
    used = ends_in_word ? std::bit_width(firsts) - 1 : plain;
  }
};

}  // namespace fastcbm::text
