#include "parallel.h"

#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <exception>
#include <fstream>
#include <string>

namespace fastcbm {
namespace {

// For a child that loads this module only after the fork. Linux flags it in the ninth field.
bool forked_without_exec() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  unsigned flags = 0;
  std::sscanf(line.c_str() + (line.rfind(')') + 1), " %*c %*d %*d %*d %*d %*d %u", &flags);
  return flags & kForkedWithoutExec;
}

// A forked child inherits OpenMP's pool without its threads, and would wait for them for ever.
bool forked = forked_without_exec();
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

void run_tasks(int64_t count, int threads, void (*run)(const void*, int64_t), const void* task) {
  if (threads <= 1 || count <= 1 || forked) {
    for (int64_t i = 0; i < count; ++i) run(task, i);
    return;
  }
  std::atomic<int64_t> taken = 0;
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    const int team = omp_get_num_threads();
    for (int64_t i = omp_get_thread_num(); i < count; i = team + taken++) run(task, i);
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace fastcbm
