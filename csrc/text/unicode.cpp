#include "text/unicode.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace fastcbm::text {
namespace {

struct Composition {
  char32_t first, second, composed;
};

struct Entity {
  char name[32];
  char32_t point;
};

#include "text/unicode_tables.inc"

// A Hangul syllable numbers its (lead, vowel, tail) triple; tail 0 means none.
constexpr char32_t kSyllable = 0xAC00, kLead = 0x1100, kVowel = 0x1161, kTail = 0x11A7;
constexpr char32_t kLeads = 19, kVowels = 21, kTails = 28;

bool is_syllable(char32_t point) { return point - kSyllable < kLeads * kVowels * kTails; }

int combining_class(char32_t point) { return describe(point).combining_class; }

// The character that the pair composes to, or 0.
char32_t compose_pair(char32_t first, char32_t second) {
  if (first - kLead < kLeads && second - kVowel < kVowels) {
    return kSyllable + ((first - kLead) * kVowels + (second - kVowel)) * kTails;
  }
  if (is_syllable(first) && (first - kSyllable) % kTails == 0 && second - kTail - 1 < kTails - 1) {
    return first + (second - kTail);
  }
  const Kind kind = describe(second).kind;
  if (kind != Kind::kAccent && kind != Kind::kMark) return 0;
  const auto pair = std::pair(first, second);
  const auto* found = std::partition_point(
      std::begin(kCompositions), std::end(kCompositions),
      [&](const Composition& entry) { return std::pair(entry.first, entry.second) < pair; });
  const bool hit =
      found != std::end(kCompositions) && std::pair(found->first, found->second) == pair;
  return hit ? found->composed : 0;
}

}  // namespace

const Character& describe(char32_t point) {
  return kCharacters[kBlocks[kBlockOf[point / kBlock] * kBlock + point % kBlock]];
}

int decompose(char32_t point, bool compatibility, char32_t (&parts)[kMaxParts]) {
  if (is_syllable(point)) {
    const char32_t index = point - kSyllable;
    parts[0] = kLead + index / (kVowels * kTails);
    parts[1] = kVowel + index / kTails % kVowels;
    parts[2] = kTail + index % kTails;
    return index % kTails ? 3 : 2;
  }
  const auto [first, count] = describe(point).parts[compatibility];
  parts[0] = point;
  std::copy_n(kParts + first, count, parts);
  return std::max<int>(1, count);
}

void order_marks(std::u32string& word) {
  const auto by_class = [](char32_t a, char32_t b) {
    return combining_class(a) < combining_class(b);
  };
  for (auto run = word.begin(); run != word.end();) {
    run = std::find_if(run, word.end(), combining_class);
    const auto end = std::find_if_not(run, word.end(), combining_class);
    if (end - run > 1) std::stable_sort(run, end, by_class);
    run = end;
  }
}

void compose(std::u32string& word) {
  size_t kept = 0, starter = 0;
  int last_class = 0;
  for (const char32_t point : word) {
    const int point_class = combining_class(point);
    const bool reaches_starter = kept > 0 && (kept == starter + 1 || last_class < point_class);
    if (const char32_t composed = reaches_starter ? compose_pair(word[starter], point) : 0) {
      word[starter] = composed;
      continue;
    }
    if (point_class == 0) starter = kept;
    last_class = point_class;
    word[kept++] = point;
  }
  word.resize(kept);
}

char32_t named_entity(std::string_view name) {
  const auto* found = std::partition_point(std::begin(kEntities), std::end(kEntities),
                                           [&](const Entity& entry) { return entry.name < name; });
  return found != std::end(kEntities) && found->name == name ? found->point : 0;
}

char32_t numbered_entity(char32_t number) {
  if (number - 128 < std::size(kWindows1252)) return kWindows1252[number - 128];
  return number <= 0x10FFFF ? number : 0;
}

}  // namespace fastcbm::text
