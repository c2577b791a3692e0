#include "records/json.h"

#include <simdjson.h>

#include <algorithm>
#include <optional>

namespace fastcbm::records {
namespace {

namespace dom = simdjson::dom;

constexpr size_t kMostDepth = 256;  // Python's parsers have a limit too, and it is higher.
constexpr std::string_view kBlanks = " \t\r\n";

bool is_among(std::string_view key, std::span<const std::string> keys) {
  return std::ranges::find(keys, key) != keys.end();
}

bool is_named_by(std::string_view key, std::span<const std::string> names) {
  return std::ranges::any_of(names, [&](std::string_view name) {
    return name.ends_with('\0') ? key.starts_with(name.substr(0, name.size() - 1)) : key == name;
  });
}

std::optional<std::string_view> text_at(dom::element value, std::span<const std::string> path) {
  for (const std::string& key : path) {
    dom::object object;
    if (value.get(object)) return value.is_null() ? std::optional("") : std::nullopt;
    bool is_found = false;
    for (const auto member : object)  // Of two members with one key, Python takes the last.
      if (member.key == key) value = member.value, is_found = true;
    if (!is_found) return "";
  }
  std::string_view text;
  if (!value.is_null() && value.get(text)) return std::nullopt;
  return text;
}

}  // namespace

int64_t count_lines(std::string_view data) {
  if (data.empty()) return 0;
  constexpr size_t kBlock = 240;  // A byte can count so many, which lets the loop be vectorised.
  int64_t count = 1;
  for (size_t first = 0, last = data.size() - 1; first < last; first += kBlock) {
    const char* next = data.data() + first;
    uint8_t ends = 0;
    for (size_t i = 0, size = std::min(kBlock, last - first); i < size; ++i)
      ends += (next[i] == '\n') | ((next[i] == '\r') & (next[i + 1] != '\n'));
    count += ends;
  }
  return count;
}

bool parse_lines(std::string_view data, int64_t lines, std::span<const TextColumn> columns,
                 std::span<const std::string> watched_keys, Objects& objects) {
  dom::parser parser;
  if (parser.allocate(1 << 14, kMostDepth)) return false;
  for (const TextColumn& column : columns) column.offsets[0] = 0;
  int64_t number = 0;
  for (size_t next = 0; next < data.size(); ++number) {
    if (number == lines) return false;
    size_t start = next, stop = std::min(data.find('\n', next), data.size());
    next = stop + 1;
    const auto is_blank = [&](size_t at) {
      return data[at] == ' ' || data[at] == '\t' || data[at] == '\r';
    };
    while (start < stop && is_blank(start)) ++start;
    while (start < stop && is_blank(stop - 1)) --stop;
    if (start == stop) continue;

    // simdjson reads a little past the end, so it has to copy the last line.
    const bool copies = stop + simdjson::SIMDJSON_PADDING > data.size();
    dom::element record;
    if (data[start] != '{' || parser.parse(&data[start], stop - start, copies).get(record))
      return false;
    for (const auto member : dom::object(record))
      objects.has_watched_key |= is_among(member.key, watched_keys);
    const int64_t row = objects.count++;
    for (const TextColumn& column : columns) {
      const auto text = text_at(record, column.path);
      if (!text) return false;
      std::ranges::copy(*text, column.utf8 + column.offsets[row]);
      column.offsets[row + 1] = column.offsets[row] + text->size();
    }
    objects.starts[row] = start, objects.stops[row] = stop, objects.lines[row] = number;
  }
  return number == lines;
}

// This front end tells where a key stands, and does not mind NaN in a value that it skips.
struct MemberRemover::Parser : simdjson::ondemand::parser {
  std::string padded;
};

MemberRemover::MemberRemover(std::span<const std::string> keys)
    : keys_(keys), parser_(std::make_unique<Parser>()) {}

MemberRemover::~MemberRemover() = default;

char* MemberRemover::copy(std::string_view object, char* out) {
  std::string& padded = parser_->padded;
  padded.assign(object).append(simdjson::SIMDJSON_PADDING, ' ');
  simdjson::ondemand::document document =
      parser_->iterate(padded.data(), object.size(), padded.size());
  const auto write = [&](size_t start, size_t stop) {
    out = std::copy(object.begin() + start, object.begin() + stop, out);
  };
  const auto after_value_before = [&](size_t mark) {
    return object.find_last_not_of(kBlanks, mark - 1) + 1;
  };

  // A member goes with the comma before it, except for the first one that is kept.
  size_t start = 0;
  bool keeps = true, is_empty = true;
  for (simdjson::ondemand::field member : document.get_object()) {
    const size_t key = member.key_raw_json_token().data() - padded.data();
    const size_t stop = start ? after_value_before(after_value_before(key) - 1) : key;
    if (keeps) write(start, stop);
    keeps = !is_named_by(member.unescaped_key(true).value(), keys_);
    start = is_empty ? key : stop;
    is_empty &= !keeps;
  }
  const size_t stop = start ? after_value_before(object.size() - 1) : 0;
  if (keeps) write(start, stop);
  write(stop, object.size());
  return out;
}

}  // namespace fastcbm::records
