// What the tokenizer needs to know of a code point, (de)composition, and HTML's entities.
// The data is Unicode 14's on every build, so that a stored model splits a text as it always did.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fastcbm::text {

enum class Kind : uint8_t {
  kLetter,
  kSpace,
  kAlone,    // punctuation and ideographs: always a word of their own
  kSymbol,   // emoji, signs and scripts without spaces: alone in a word vocabulary
  kAccent,   // a non-spacing mark, which uncased BERT strips
  kMark,     // any other mark
  kDropped,  // controls, format characters, surrogates
  kMarkup,   // "<" and "&", to a splitter that ignores markup; otherwise as kAlone
};

struct Character {
  Kind kind;
  uint8_t combining_class;
  bool is_sign;  // punctuation or a symbol
  bool is_digit;
  int32_t to_lower;
  struct {
    uint16_t first, count;
  } parts[2];  // in NFD and in NFKD
};

constexpr int kMaxParts = 18;

const Character& describe(char32_t point);

// What is of kind kAlone is either an ideograph or punctuation.
inline bool is_ideograph(char32_t alone) {
  return alone >= 0x3400 && (alone < 0xFE00 || alone > 0xFFFF);
}

// Arabic and Hebrew are mostly written without these. The tatweel only stretches a word.
inline bool is_vowel_point(char32_t point) {
  return (point >= 0x5B0 && point <= 0x5BD) || point == 0x5C1 || point == 0x5C2 || point == 0x640 ||
         (point >= 0x64B && point <= 0x652) || point == 0x670;
}

// Writes the NFD of `point` and returns its length. With `compatibility` it is the NFKD, and a
// zero-width space becomes a space.
int decompose(char32_t point, bool compatibility, char32_t (&parts)[kMaxParts]);

// Puts decomposed text in NFD.
void order_marks(std::u32string& word);

// Turns NFD into NFC.
void compose(std::u32string& word);

// What "&name;" and "&#number;" stand for in HTML, or 0.
char32_t named_entity(std::string_view name);
char32_t numbered_entity(char32_t number);

}  // namespace fastcbm::text
