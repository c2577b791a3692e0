// Cuts text into normalised words, in one pass.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "text/ascii_block.h"
#include "text/cleaning.h"
#include "text/markup.h"
#include "text/unicode.h"

namespace fastcbm::text {

// Code points as Python holds them: 1, 2 or 4 bytes each, lone surrogates allowed.
struct Text {
  const void* data;
  size_t length;
  int width;
};

// Where a word stands in its text.
struct Span {
  size_t start, end;
};

struct SplitRules {
  bool lowercase;
  bool strip_accents;
  bool symbols_alone;
  bool ideographs_alone;
  bool strip_vowel_points;
  bool plain_forms;
  bool ignore_markup;
};

class Splitter {
 public:
  Splitter(SplitRules rules, Cleaning cleaning) : rules_(rules), cleaning_(std::move(cleaning)) {
    for (char32_t point = 0; point < kAscii; ++point) ascii_kinds_[point] = describe(point).kind;
    if (rules.ignore_markup) ascii_kinds_['<'] = ascii_kinds_['&'] = Kind::kMarkup;
  }

  // Calls emit(word, is_ascii, span) for each word. `word` is the caller's reusable buffer.
  // A word's view has kReadable code points behind it.
  template <class Emit>
  void split(Text text, std::u32string& word, Emit&& emit) const {
    if (text.width == 1)
      return scan(static_cast<const uint8_t*>(text.data), text.length, word, emit);
    if (text.width == 2)
      return scan(static_cast<const uint16_t*>(text.data), text.length, word, emit);
    scan(static_cast<const uint32_t*>(text.data), text.length, word, emit);
  }

 private:
  static constexpr char32_t kAscii = 128, kDotAbove = 0x307;

  char32_t cased(char32_t point) const {
    return rules_.lowercase ? point + describe(point).to_lower : point;
  }

  template <class Unit, class Emit>
  void scan(const Unit* units, size_t length, std::u32string& word, Emit& emit) const {
    bool ascii = true;
    bool closed = false;  // The word is a character that stands alone: only marks may join it.
    Span span = {};
    const auto pass = [&](std::span<char32_t> found, Span where) {
      if (cleaning_.keeps(found))
        emit(std::u32string_view(found.data(), found.size()), ascii, where);
    };
    const auto finish = [&] {
      if (!ascii) {
        order_marks(word);
        if (!rules_.strip_accents) compose(word);
      }
      if (const size_t size = word.size()) {
        word.append(kReadable, 0);
        pass({word.data(), size}, span);
      }
      word.clear();
      ascii = true;
      closed = false;
    };
    const auto take = [&](char32_t point, size_t start, size_t end) {
      const Kind kind = point < kAscii ? ascii_kinds_[point] : describe(point).kind;
      if (kind == Kind::kDropped) return;
      // A Turkish capital I has a dot above, which its small letter includes.
      if (kind == Kind::kAccent &&
          (rules_.strip_accents ||
           (point == kDotAbove && rules_.plain_forms && word.ends_with(U'i'))))
        return void(span.end = end);
      if (rules_.strip_vowel_points && is_vowel_point(point)) return void(span.end = end);
      if (kind == Kind::kSpace) return finish();
      if (kind != Kind::kAccent && kind != Kind::kMark) {
        const bool alone =
            (kind == Kind::kAlone && (rules_.ideographs_alone || !is_ideograph(point))) ||
            kind == Kind::kMarkup ||
            (kind == Kind::kSymbol && (rules_.symbols_alone || cleaning_.drops(point)));
        if (alone || closed) finish();
        closed = alone;
      }
      span = {word.empty() ? start : span.start, end};
      ascii &= point < kAscii;
      word.push_back(point < kAscii && kind != Kind::kLetter ? point : cased(point));
    };

    word.clear();
    Markup markup(units, length);
    // Before `plain_from`, a block would only find again what stopped the last one.
    for (size_t i = 0, plain_from = 0; i < length;) {
      const char32_t point = units[i];
      if (point >= kAscii || ascii_kinds_[point] == Kind::kMarkup) {
        const Reading read = point < kAscii ? markup.read(i) : Reading{i + 1, point};
        char32_t parts[kMaxParts];
        const int count = decompose(read.point, rules_.plain_forms, parts);
        for (int part = 0; part < count; ++part) take(parts[part], i, read.end);
        i = read.end;
      } else if (i < plain_from || ascii_kinds_[point] != Kind::kLetter ||
                 !(closed || word.empty())) {
        take(point, i, i + 1);
        ++i;
      } else {
        finish();
        do {
          AsciiBlock block(units + i, length - i, rules_.lowercase, rules_.ignore_markup);
          for (uint64_t firsts = block.firsts, lasts = block.lasts; lasts;
               firsts &= firsts - 1, lasts &= lasts - 1) {
            const size_t start = std::countr_zero(firsts), end = std::countr_zero(lasts) + 1;
            pass({block.points + start, end - start}, {i + start, i + end});
          }
          if (block.plain < AsciiBlock::kSize || !block.used) plain_from = i + block.plain + 1;
          i += block.used;
        } while (i < length && i >= plain_from);
      }
    }
    finish();
  }

  SplitRules rules_;
  Cleaning cleaning_;
  std::array<Kind, kAscii> ascii_kinds_;
};

}  // namespace fastcbm::text
