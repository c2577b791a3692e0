#include "text/cbow.h"

#include "bindings/views.h"

namespace fastcbm {
namespace {

class CbowTrainer {
 public:
  CbowTrainer(const py::array& counts, int width, int window, uint64_t seed)
      : words_(counts.size()), width_(width), model_(checked(counts, width, window, seed)) {}

  // The rate falls evenly from `first_rate` to `last_rate` over the texts' words.
  void learn(const py::array& ids, const py::array& offsets, float first_rate, float last_rate) {
    const std::span words(rows_view(ids, words_), ids.size());
    const cpu::Texts texts = texts_view(offsets, ids.size());
    py::gil_scoped_release unlocked;
    for (int64_t text = 0; text < texts.count && !words.empty(); ++text)
      model_.learn(words.subspan(texts.offsets[text], texts.length(text)),
                   std::lerp(first_rate, last_rate, float(texts.offsets[text]) / words.size()));
  }

  py::array_t<float> vectors() const {
    return py::array_t<float>({words_, width_}, model_.vectors().data());
  }

 private:
  static text::Cbow checked(const py::array& counts, int width, int window, uint64_t seed) {
    const std::span items(input<int64_t>(counts, "counts", {kAny}), counts.size());
    require(!items.empty() && std::ranges::min(items) >= 0, "counts", "must not be negative");
    require(width > 0 && window > 0, "width and window", "must be positive");
    return {items, width, window, seed};
  }

  int64_t words_, width_;
  text::Cbow model_;
};

}  // namespace

void bind_cbow(py::module_& module) {
  py::class_<CbowTrainer>(module, "Cbow")
      .def(py::init<const py::array&, int, int, uint64_t>())
      .def("learn", &CbowTrainer::learn)
      .def("vectors", &CbowTrainer::vectors);
}

}  // namespace fastcbm
