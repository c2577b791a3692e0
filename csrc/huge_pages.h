// A vector for a large table that is read at random. With ordinary pages, most reads of one miss
// the TLB as well as the cache.
#pragma once

#include <sys/mman.h>

#include <new>
#include <vector>

namespace fastcbm {

template <class T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <class Other>
  HugePageAllocator(const HugePageAllocator<Other>&) {}
  bool operator==(const HugePageAllocator&) const = default;

  T* allocate(size_t count) {
    const size_t bytes = count * sizeof(T);
    void* start = operator new(bytes, std::align_val_t(step(count)));
#ifdef MADV_HUGEPAGE
    if (step(count) == kPage) madvise(start, bytes, MADV_HUGEPAGE);  // It is only advice.
#endif
    return static_cast<T*>(start);
  }

  void deallocate(T* start, size_t count) { operator delete(start, std::align_val_t(step(count))); }

 private:
  static constexpr size_t kPage = 2 << 20, kCacheLine = 64;
  static size_t step(size_t count) { return count * sizeof(T) >= kPage ? kPage : kCacheLine; }
};

template <class T>
using HugeVector = std::vector<T, HugePageAllocator<T>>;

}  // namespace fastcbm
