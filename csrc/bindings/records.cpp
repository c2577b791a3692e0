// Records from bytes to bytes. Every loop here runs without the GIL.
#include "bindings/strings.h"
#include "bindings/views.h"
#include "records/json.h"
#include "records/numbers.h"

namespace fastcbm {
namespace {

using Bytes = py::array_t<uint8_t>;
using Indices = py::array_t<int64_t>;
using Keys = std::vector<std::string>;

char* chars(Bytes& bytes) { return reinterpret_cast<char*>(bytes.mutable_data()); }
char* put(std::string_view text, char* out) { return std::ranges::copy(text, out).out; }

// Packs what write(row, out) gives for each row, which is at most `room` bytes in all.
template <class Write>
py::tuple packed(size_t rows, size_t room, const Write& write) {
  Bytes utf8(room);
  Indices offsets(rows + 1);
  char *const first = chars(utf8), *out = first;
  int64_t* const ends = offsets.mutable_data();
  {
    py::gil_scoped_release unlocked;
    ends[0] = 0;
    for (size_t row = 0; row < rows; ++row) ends[row + 1] = (out = write(row, out)) - first;
  }
  return py::make_tuple(utf8, offsets);
}

int64_t count_lines(std::string_view data) {
  py::gil_scoped_release unlocked;
  return records::count_lines(data);
}

py::object parse_json_lines(std::string_view data, size_t lines, const std::vector<Keys>& paths,
                            const Keys& watched_keys) {
  Indices starts(lines), stops(lines), numbers(lines);
  records::Objects objects = {starts.mutable_data(), stops.mutable_data(), numbers.mutable_data()};
  std::vector<records::TextColumn> columns;
  std::vector<std::pair<Bytes, Indices>> texts;
  for (const Keys& path : paths) {
    auto& [utf8, offsets] = texts.emplace_back(Bytes(data.size()), Indices(lines + 1));
    columns.push_back({path, chars(utf8), offsets.mutable_data()});
  }
  bool is_parsed;
  {
    py::gil_scoped_release unlocked;
    is_parsed = records::parse_lines(data, lines, columns, watched_keys, objects);
  }
  if (!is_parsed) return py::none();
  const py::slice used(0, objects.count, 1), bounds(0, objects.count + 1, 1);
  py::list fields;
  for (const auto& [utf8, offsets] : texts) fields.append(py::make_tuple(utf8, offsets[bounds]));
  return py::make_tuple(starts[used], stops[used], numbers[used], fields, objects.has_watched_key);
}

py::tuple without_members(py::handle given, const Keys& keys) {
  const Slices objects(given);
  records::MemberRemover remover(keys);
  return packed(objects.size(), objects.bytes(),
                [&](size_t row, char* out) { return remover.copy(objects[row], out); });
}

py::bytes with_members(py::handle given, py::handle added, std::string_view end) {
  const Slices objects(given), members(added);
  require(members.size() == objects.size(), "members", "must be as many as the objects");
  // An empty object takes no comma.
  const auto parts = [&](size_t row) {
    const std::string_view object = objects[row], more = members[row];
    const bool is_empty = object.find_first_not_of(" \t\r\n", 1) + 1 >= object.size();
    return std::pair(object.substr(0, object.size() - 1),
                     more.substr(is_empty && more.size() ? 2 : 0));
  };
  size_t size = 0;
  {
    py::gil_scoped_release unlocked;
    for (size_t row = 0; row < objects.size(); ++row) {
      const auto [object, more] = parts(row);
      size += object.size() + more.size() + 1 + end.size();
    }
  }
  py::bytes result(nullptr, size);
  char* out = PyBytes_AS_STRING(result.ptr());
  {
    py::gil_scoped_release unlocked;
    for (size_t row = 0; row < objects.size(); ++row) {
      const auto [object, more] = parts(row);
      out = put(end, put("}", put(more, put(object, out))));
    }
  }
  return result;
}

py::tuple concatenate(const py::list& given, size_t rows, const Optional& present) {
  struct Piece {
    std::string constant;
    std::optional<Slices> slices;
  };
  constexpr std::string_view kNull = "null";
  const bool* is_present = present ? input<bool>(*present, "present", {int64_t(rows)}) : nullptr;
  std::vector<Piece> pieces;
  size_t room = is_present ? rows * kNull.size() : 0;
  for (const py::handle item : given) {
    Piece& piece = pieces.emplace_back();
    if (py::isinstance<py::bytes>(item)) {
      room += rows * (piece.constant = item.cast<std::string>()).size();
    } else {
      room += piece.slices.emplace(item).bytes();
      require(piece.slices->size() == rows, "pieces", "must have a text for each row");
    }
  }
  return packed(rows, room, [&](size_t row, char* out) {
    if (is_present && !is_present[row]) return put(kNull, out);
    for (const Piece& piece : pieces)
      out = put(piece.slices ? (*piece.slices)[row] : piece.constant, out);
    return out;
  });
}

py::tuple json_numbers(const py::array& given) {
  const double* numbers = input<double>(given, "numbers", {kAny});
  return packed(given.size(), given.size() * records::kLongestNumber, [&](size_t row, char* out) {
    return records::write_json_number(numbers[row], out);
  });
}

py::array_t<double> with_same_digits(const py::array& given) {
  const float* numbers = input<float>(given, "numbers", {kAny});
  const size_t count = given.size();
  py::array_t<double> result(count);
  double* const out = result.mutable_data();
  {
    py::gil_scoped_release unlocked;
    std::transform(numbers, numbers + count, out, records::with_same_digits);
  }
  return result;
}

}  // namespace

void bind_records(py::module_& module) {
  module.def("count_lines", &count_lines);
  module.def("parse_json_lines", &parse_json_lines);
  module.def("without_members", &without_members);
  module.def("with_members", &with_members);
  module.def("concatenate", &concatenate);
  module.def("json_numbers", &json_numbers);
  module.def("with_same_digits", &with_same_digits);
}

}  // namespace fastcbm
