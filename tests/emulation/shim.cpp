// The shim's scheduler, and the module that tests import in place of `_C.cuda`.
#include <pybind11/pybind11.h>
#include <setjmp.h>
#include <ucontext.h>

#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

#include "cuda/hardware.cuh"

namespace fastcbm::cuda::shim {

Card card;
int thread, block[2], blocks_x;
char* shared;

namespace {

constexpr int kMostThreads = 1024, kStackBytes = 64 << 10, kGuardBytes = 64 << 10;
constexpr char kPoison = char(0xFF);  // NaN in every float format.

enum class State { kNew, kReady, kPaused, kAtCollective, kAtBarrier, kAtClusterBarrier, kDone };
struct Copy {
  void* to;
  const void* from;
  int group;
};
struct Fiber {
  jmp_buf resume;
  State state;
  int collectives, copy_groups;
  Collective last;
  std::vector<Copy> copies;
  std::unique_ptr<char[]> stack;
};

Fiber fibers[kMostThreads];              // Those of a whole team.
Offer offers[kMostThreads / 32][2][32];  // Two rounds: a lane may offer before all have read.
jmp_buf scheduler;
const std::function<void()>* kernel;
const char* fault;
Grid grid;
int current, first_block;
int64_t events, launches;
std::vector<char> memory;
std::mt19937 order_of_warps;

char* shared_of(int block) {
  return memory.data() + kGuardBytes + block * (kGuardBytes + (grid.shared_bytes + 15) / 16 * 16);
}

// swapcontext makes a system call at each switch, so it only starts a fiber.
void yield(State state) {
  fibers[current].state = state;
  if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

[[noreturn]] void leave(const char* reason) {
  if (reason) fault = reason;
  fibers[current].state = State::kDone;
  _longjmp(scheduler, 1);
}

void resume(int index) {
  current = index;
  thread = index % grid.threads;
  block[0] = first_block + index / grid.threads;
  shared = shared_of(index / grid.threads);
  if (_setjmp(scheduler)) return;
  Fiber& fiber = fibers[current];
  if (fiber.state != State::kNew) _longjmp(fiber.resume, 1);
  if (!fiber.stack) fiber.stack.reset(new char[kStackBytes]);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(
      &context,
      [] {
        (*kernel)(), leave(fibers[current].copies.empty() ? nullptr : "a copy was never awaited");
      },
      0);
  setcontext(&context);
}

bool are_all(State state, int first, int count) {
  return std::all_of(fibers + first, fibers + first + count,
                     [&](const Fiber& fiber) { return fiber.state == state; });
}

// Lets the fibers go on if all have come to that point.
bool release(State state, int first, int count) {
  if (!are_all(state, first, count)) return false;
  for (int i = first; i < first + count; ++i) {
    if (state == State::kAtCollective && fibers[i].last != fibers[first].last)
      fault = "the lanes of a warp reached different instructions";
    fibers[i].state = State::kReady;
  }
  ++events;
  return true;
}

// Until it has to wait for another.
void run_warp(int first) {
  do {
    for (int i = first; i < first + 32; ++i) {
      if (fibers[i].state <= State::kPaused) resume(i);
    }
  } while (release(State::kAtCollective, first, 32) && !fault);
}

void run_team() {
  const int threads = grid.team * grid.threads;
  for (int i = 0; i < threads; ++i) {
    fibers[i].state = State::kNew;
    fibers[i].collectives = fibers[i].copy_groups = 0;
    fibers[i].copies.clear();
  }
  std::vector<int> warps(threads / 32);
  std::iota(warps.begin(), warps.end(), 0);
  // A thread that polls pauses before each word, so it needs some rounds to see them all.
  for (int idle_rounds = 0; !fault && !are_all(State::kDone, 0, threads);) {
    const int64_t before = events;
    std::shuffle(warps.begin(), warps.end(), order_of_warps);
    for (const int warp : warps) run_warp(32 * warp);
    for (int i = 0; i < threads; i += grid.threads) release(State::kAtBarrier, i, grid.threads);
    release(State::kAtClusterBarrier, 0, threads);
    idle_rounds = events == before ? idle_rounds + 1 : 0;
    if (idle_rounds > 16) fault = "threads wait for others that will never come";
  }
}

}  // namespace

const Offer* exchange(Collective collective, const Offer& offer) {
  Fiber& fiber = fibers[current];
  Offer* round = offers[current / 32][fiber.collectives++ % 2];
  round[thread % 32] = offer;
  fiber.last = collective;
  yield(State::kAtCollective);
  return round;
}

void barrier(bool of_cluster) { yield(of_cluster ? State::kAtClusterBarrier : State::kAtBarrier); }
void pause() { yield(State::kPaused); }
void note_message() { ++events; }

void* in_block(int block, void* at) {
  if (!grid.clustered || block >= grid.team) leave("a block is outside the cluster");
  return shared_of(block) + (static_cast<char*>(at) - shared);
}

void check_shared(const void* sixteen_bytes) {
  const ptrdiff_t at = static_cast<const char*>(sixteen_bytes) - shared;
  if (at < 0 || at + 16 > grid.shared_bytes || at % 16)
    leave("an address is outside shared memory or not aligned");
}

void start_copy(void* to, const void* from, bool real) {
  check_shared(to);
  if (reinterpret_cast<uintptr_t>(from) % 16) leave("a copy's source is not aligned");
  std::memset(to, kPoison, 16);
  static const char kZeros[16] = {};
  fibers[current].copies.push_back({to, real ? from : kZeros, fibers[current].copy_groups});
}

void end_copy_group() { ++fibers[current].copy_groups; }

void finish_copies(int groups_left) {
  std::erase_if(fibers[current].copies, [&](Copy copy) {
    const bool is_due = copy.group < fibers[current].copy_groups - groups_left;
    if (is_due) std::memcpy(copy.to, copy.from, 16);
    return is_due;
  });
}

void run_grid(Grid launched, const std::function<void()>& body) {
  grid = launched;
  const bool fits_at_once = grid.team == 1 || grid.blocks_x <= card.multiprocessors;
  if (grid.shared_bytes > card.shared_limit || grid.team * grid.threads > kMostThreads ||
      grid.threads % 32 || grid.blocks_y > 65535 || grid.blocks_x % grid.team ||
      !(grid.clustered ? card.has_clusters : fits_at_once)) {
    throw std::runtime_error("the launch does not fit the device");
  }
  ++launches;
  kernel = &body;
  blocks_x = grid.blocks_x;
  fault = nullptr;
  memory.assign(grid.team * (grid.shared_bytes + 16 + kGuardBytes) + kGuardBytes, kPoison);
  const auto poison = [] {
    for (int i = 0; i < grid.team; ++i) std::memset(shared_of(i), kPoison, grid.shared_bytes);
  };
  std::vector<int64_t> teams(grid.blocks_x / grid.team * grid.blocks_y);
  std::iota(teams.begin(), teams.end(), 0);
  std::shuffle(teams.begin(), teams.end(), order_of_warps);
  for (const int64_t index : teams) {
    first_block = index * grid.team % grid.blocks_x;
    block[1] = index * grid.team / grid.blocks_x;
    run_team();
    if (fault) throw std::runtime_error(fault);
    poison();
  }
  if (std::count(memory.begin(), memory.end(), kPoison) != std::ssize(memory))
    throw std::runtime_error("a write missed shared memory");
}

}  // namespace fastcbm::cuda::shim

namespace fastcbm {
void bind_cuda(pybind11::module_& module);
}

PYBIND11_MODULE(emulated, module) {
  using namespace fastcbm::cuda;
  fastcbm::bind_cuda(module);
  module.def("set_card", [](int shared_limit, int multiprocessors, bool has_clusters) {
    shim::card = {shared_limit, multiprocessors, has_clusters};
  });
  module.def("launches", [] { return shim::launches; });
}
