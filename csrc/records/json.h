// Reads JSON objects with simdjson, which checks all of a record and picks its SIMD at run time.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fastcbm::records {

// Counts lines as Python's bytes.splitlines() cuts them: at LF, CRLF and CR.
int64_t count_lines(std::string_view data);

// One field of every record. Text i goes to utf8[offsets[i] : offsets[i + 1]].
struct TextColumn {
  std::vector<std::string> path;  // The keys that lead to it.
  char* utf8;                     // It has room for as many bytes as the lines have.
  int64_t* offsets;
};

// What `parse_lines` finds. Each array has room for an item for every line.
struct Objects {
  int64_t *starts, *stops;
  int64_t* lines;  // Each object's line, from 0.
  int64_t count = 0;
  bool has_watched_key = false;
};

// Finds the object on each of `lines` lines, and its texts. Blank lines are skipped, and a field
// that is null or missing is empty. It returns false for whatever else it meets, such as a syntax
// error, NaN, a lone CR or a text that is no string, so that the rules for those are Python's
// alone.
bool parse_lines(std::string_view data, int64_t lines, std::span<const TextColumn> columns,
                 std::span<const std::string> watched_keys, Objects& objects);

// Takes the members with some keys out of objects, and leaves every other byte as it is. A key
// that ends in NUL stands for all that start as it does.
class MemberRemover {
 public:
  explicit MemberRemover(std::span<const std::string> keys);
  ~MemberRemover();

  // Writes what is left of a valid `object` to `out`, and returns where that ends.
  char* copy(std::string_view object, char* out);

 private:
  struct Parser;
  std::span<const std::string> keys_;
  std::unique_ptr<Parser> parser_;
};

}  // namespace fastcbm::records
