// The one way that native code uses threads.
#pragma once

#include <cstdint>

namespace fastcbm {

void run_tasks(int64_t count, int threads, void (*run)(const void*, int64_t), const void* task);

// Calls task(i) for each i below `count`. Thread k starts with task k, so that a small batch finds
// its weights in the cache of the core that used them last; the rest go to whoever is free.
template <class Task>
void parallel_for(int64_t count, int threads, const Task& task) {
  run_tasks(
      count, threads, [](const void* f, int64_t i) { (*static_cast<const Task*>(f))(i); }, &task);
}

constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

}  // namespace fastcbm
