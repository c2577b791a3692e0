// A text as a model reads it, for a tokenizer that does its own splitting: its normalised words,
// with one space wherever anything stood between two.
#pragma once

#include <string>

#include "text/splitter.h"

namespace fastcbm::text {

// Fills `plain`, and calls use(span in the text, span in `plain`) for each word.
template <class Use>
void write_plain(const Splitter& splitter, Text text, std::u32string& buffer, std::u32string& plain,
                 const Use& use) {
  plain.clear();
  size_t end = 0;
  splitter.split(text, buffer, [&](std::u32string_view word, bool, Span span) {
    if (!plain.empty() && span.start > end) plain += U' ';
    plain += word;
    end = span.end;
    use(span, Span{plain.size() - word.size(), plain.size()});
  });
}

}  // namespace fastcbm::text
