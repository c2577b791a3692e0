// Cuts text into normalised words, in one pass.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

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
    for (char32_t point = 0; point < kAscii; ++point) {
      ascii_kinds_[point] = describe(point).kind;
      ascii_letters_[point] = describe(point).kind == Kind::kLetter ? cased(point) : 0;
    }
    if (rules.ignore_markup) ascii_kinds_['<'] = ascii_kinds_['&'] = Kind::kMarkup;
  }

  // Calls emit(word, is_ascii, span) for each word. `word` is the caller's reusable buffer.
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
  static constexpr size_t kLongestRun = 32;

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
      if (!word.empty()) pass(word, span);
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

    // Nothing from there on can join the character before it, as an accent would.
    const auto starts_afresh = [&](size_t i) {
      return i == length || (units[i] < kAscii && ascii_kinds_[units[i]] <= Kind::kAlone);
    };

    word.clear();
    Markup markup(units, length);
    for (size_t i = 0; i < length; ++i) {
      const char32_t point = units[i];
      if (point < kAscii && ascii_letters_[point] && !closed) {
        // Most words are ASCII letters that end at a space or a mark. They need no normalising.
        char32_t run[kLongestRun];
        size_t count = 0;
        for (; count < kLongestRun && i < length && units[i] < kAscii && ascii_letters_[units[i]];
             ++i)
          run[count++] = ascii_letters_[units[i]];
        const Kind after = i < length && units[i] < kAscii ? ascii_kinds_[units[i]] : Kind::kLetter;
        if (word.empty() && (after == Kind::kSpace || after == Kind::kAlone)) {
          pass({run, count}, {i - count, i});
        } else {
          span = {word.empty() ? i - count : span.start, i};
          word.append(run, count);
        }
        if (after != Kind::kSpace || !word.empty()) --i;
      } else if (point < kAscii && ascii_kinds_[point] == Kind::kAlone && word.empty() &&
                 starts_afresh(i + 1)) {
        char32_t alone = point;
        pass({&alone, 1}, {i, i + 1});
      } else if (point < kAscii && ascii_kinds_[point] != Kind::kMarkup) {
        take(point, i, i + 1);
      } else {
        const Reading read = point < kAscii ? markup.read(i) : Reading{i + 1, point};
        char32_t parts[kMaxParts];
        const int count = decompose(read.point, rules_.plain_forms, parts);
        for (int part = 0; part < count; ++part) take(parts[part], i, read.end);
        i = read.end - 1;
      }
    }
    finish();
  }

  SplitRules rules_;
  Cleaning cleaning_;
  std::array<char32_t, kAscii> ascii_letters_;
  std::array<Kind, kAscii> ascii_kinds_;
};

}  // namespace fastcbm::text
