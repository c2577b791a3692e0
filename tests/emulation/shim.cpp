// The shim's scheduler, and the module that tests import in place of `_C.cuda`.
#include "shim.h"

#include <pybind11/pybind11.h>
#include <setjmp.h>
#include <ucontext.h>

#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

namespace fastcbm::cuda::shim {

int thread, block[2], shared_limit;
char* shared;

namespace {

constexpr int kMostThreads = 1024, kStackBytes = 64 << 10, kGuardBytes = 64 << 10;
constexpr char kPoison = char(0xFF);  // NaN in every float format.

enum class State { kNew, kReady, kAtBarrier, kDone };
struct Copy {
  void* to;
  const void* from;
};
struct Fiber {
  jmp_buf resume;
  State state;
  int collectives;
  Collective last;
  std::vector<Copy> copies;
  std::unique_ptr<char[]> stack;
};

Fiber fibers[kMostThreads];
Offer offers[kMostThreads / 32][2][32];  // Two rounds: a lane may offer before all have read.
jmp_buf scheduler;
const std::function<void()>* kernel;
const char* fault;
int shared_bytes;
std::mt19937 order_of_warps;

// swapcontext makes a system call at each switch, so it only starts a fiber.
void yield() {
  if (!_setjmp(fibers[thread].resume)) _longjmp(scheduler, 1);
}

[[noreturn]] void leave(const char* reason) {
  if (reason) fault = reason;
  fibers[thread].state = State::kDone;
  _longjmp(scheduler, 1);
}

void resume(int index) {
  thread = index;
  if (_setjmp(scheduler)) return;
  Fiber& fiber = fibers[thread];
  if (std::exchange(fiber.state, State::kReady) != State::kNew) _longjmp(fiber.resume, 1);
  if (!fiber.stack) fiber.stack.reset(new char[kStackBytes]);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(
      &context,
      [] {
        (*kernel)(), leave(fibers[thread].copies.empty() ? nullptr : "a copy was never awaited");
      },
      0);
  setcontext(&context);
}

// Until every lane is at a barrier or done.
void run_warp(int warp) {
  Fiber* const lanes = fibers + 32 * warp;
  for (int waiting = 32; waiting == 32 && !fault;) {
    for (int lane = 0; lane < 32; ++lane) {
      if (lanes[lane].state != State::kDone) resume(32 * warp + lane);
    }
    waiting = std::count_if(lanes, lanes + 32, [&](const Fiber& lane) {
      return lane.state == State::kReady && lane.last == lanes->last;
    });
    if (waiting < 32 && !fault &&
        std::any_of(
            lanes, lanes + 32, [](const Fiber& lane) { return lane.state == State::kReady; })) {
      fault = "only part of a warp reached a warp-wide instruction";
    }
  }
}

void run_block(int threads) {
  for (int i = 0; i < threads; ++i) {
    fibers[i].state = State::kNew;
    fibers[i].collectives = 0;
    fibers[i].copies.clear();
  }
  std::vector<int> warps(threads / 32);
  std::iota(warps.begin(), warps.end(), 0);
  const auto count = [&](State state) {
    return std::count_if(fibers, fibers + threads,
                         [&](const Fiber& fiber) { return fiber.state == state; });
  };
  while (!fault && count(State::kDone) < threads) {
    if (count(State::kDone) > 0) fault = "only part of a block reached a barrier";
    std::shuffle(warps.begin(), warps.end(), order_of_warps);
    for (const int warp : warps) run_warp(warp);
  }
}

}  // namespace

const Offer* exchange(Collective collective, const Offer& offer) {
  Fiber& fiber = fibers[thread];
  Offer* round = offers[thread / 32][fiber.collectives++ % 2];
  round[thread % 32] = offer;
  fiber.last = collective;
  yield();
  return round;
}

void barrier() {
  fibers[thread].state = State::kAtBarrier;
  yield();
}

void check_shared(const void* sixteen_bytes) {
  const ptrdiff_t at = static_cast<const char*>(sixteen_bytes) - shared;
  if (at < 0 || at + 16 > shared_bytes || at % 16)
    leave("an address is outside shared memory or not aligned");
}

void start_copy(void* to, const void* from, bool real) {
  check_shared(to);
  if (reinterpret_cast<uintptr_t>(from) % 16) leave("a copy's source is not aligned");
  std::memset(to, kPoison, 16);
  static const char kZeros[16] = {};
  fibers[thread].copies.push_back({to, real ? from : kZeros});
}

void finish_copies() {
  for (const Copy copy : fibers[thread].copies) std::memcpy(copy.to, copy.from, 16);
  fibers[thread].copies.clear();
}

void run_grid(int64_t blocks_x, int blocks_y, int threads, int bytes,
              const std::function<void()>& body) {
  if (bytes > shared_limit || threads > kMostThreads || threads % 32 || blocks_y > 65535) {
    throw std::runtime_error("the launch does not fit the device");
  }
  kernel = &body;
  shared_bytes = bytes;
  fault = nullptr;
  std::vector<char> memory(bytes + 2 * kGuardBytes, kPoison);
  shared = memory.data() + kGuardBytes;
  std::vector<int64_t> blocks(blocks_x * blocks_y);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::shuffle(blocks.begin(), blocks.end(), order_of_warps);
  for (const int64_t index : blocks) {
    block[0] = index % blocks_x;
    block[1] = index / blocks_x;
    std::memset(shared, kPoison, bytes);
    run_block(threads);
    if (fault) throw std::runtime_error(fault);
  }
  std::memset(shared, kPoison, bytes);
  if (std::count(memory.begin(), memory.end(), kPoison) != std::ssize(memory))
    throw std::runtime_error("a write missed shared memory");
}

}  // namespace fastcbm::cuda::shim

namespace fastcbm {
void bind_cuda(pybind11::module_& module);
}

PYBIND11_MODULE(emulated, module) {
  fastcbm::bind_cuda(module);
  module.def("set_shared_limit", [](int bytes) { fastcbm::cuda::shim::shared_limit = bytes; });
}
