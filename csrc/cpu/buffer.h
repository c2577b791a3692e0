// Uninitialised memory on a cache-line boundary.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

namespace fastcbm::cpu {

template <class T>
class Buffer {
 public:
  // Room for `count` items. Growing loses the contents.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      items_.reset(static_cast<T*>(operator new(count * sizeof(T), kAlignment)));
      capacity_ = count;
    }
    return data();
  }
  T* data() const { return items_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Release {
    void operator()(T* items) const { operator delete(items, kAlignment); }
  };
  std::unique_ptr<T, Release> items_;
  int64_t capacity_ = 0;
};

}  // namespace fastcbm::cpu
