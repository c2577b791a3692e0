// The arrays of a sparse matrix from Python, checked.
#pragma once

#include "bindings/views.h"

namespace fastcbm {

// Where each feature's entries start, and where the last one's end.
inline const int32_t* starts_view(const py::array& starts, int64_t features, int64_t entries) {
  require(features >= 0, "starts", "must not be empty");
  const int32_t* first = input<int32_t>(starts, "starts", {features + 1});
  require(
      first[0] == 0 && first[features] == entries && std::is_sorted(first, first + features + 1),
      "starts", "must rise from 0 to the number of entries");
  return first;
}

}  // namespace fastcbm
