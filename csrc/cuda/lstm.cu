// lstm: in each direction, with the input's share of the gates read from the table,
//
//   i, f, g, o = table[t] + U h;    c = σ(f) c + σ(i) tanh(g);    h = σ(o) tanh(c)
//
// and backward as cpu/lstm_backward.h has it. The cycles below are estimates for an H100.
//
// - U is 512 KB at 256 units, and a multiprocessor reads some 50 bytes a cycle from L2, so a block
//   that streamed it would take 10,000 cycles a step. Instead a team of four blocks keeps it in
//   registers, 128 to a thread. A block owns 64 units, and the team swaps h at each step.
// - In mma's terms the weights are `a`, and a tile of eight texts the columns. A step of a tile is
//   256 mma to a block, or about 400 cycles. Wider tiles would only make a step longer.
// - Each of eight warps owns eight units, so a thread gets all four gates of a unit, and the gates
//   need no barrier. Every warp reads all of h, which takes 256 cycles: sixteen would take longer
//   to read it than to multiply it.
// - A swap takes about as long as the product. With more tiles than teams, a team therefore steps
//   several in turn, and one's words travel during another's product.
// - Backward, a block multiplies its own gates' gradients by the same 128 KB, transposed, and the
//   team swaps parts of dh. That moves a quarter of what swapping the gates would.
#include <algorithm>

#include "cuda/exchange.cuh"

namespace fastcbm::cuda {
namespace {

constexpr int kThreads = 256, kUnits = 64, kTexts = 8, kMostTiles = 2, kGates = 4, kFactors = 6;
// A product is summed in so many parts, which do not wait for each other.
constexpr int kChains = 2;
constexpr int kGateStride = kGates * kUnits + kSkew;
enum Factor { kToInput, kToForget, kToCandidate, kToOutput, kToCell, kForgotten };

struct Arguments {
  LstmCall call;
  int tiles;  // A team steps so many in turn.
};

template <int Hidden, bool Clustered>
using Team = Exchange<Hidden / kUnits, kThreads, kMostTiles, Clustered>;

// Behind the team's boxes, shared memory holds two gates' weights, and later the gates' gradients.
template <int Hidden>
constexpr int kSharedBytes = Team<Hidden, true>::kSharedBytes + 2 * 2 * kUnits * (Hidden + kSkew);

template <class T, int Hidden>
FASTCBM_DEVICE T* free_memory() {
  return reinterpret_cast<T*>(shared_memory() + Team<Hidden, true>::kSharedBytes);
}

// Neighbouring teams take the two directions of the same texts.
template <int Hidden>
struct Place {
  static constexpr int kBlocks = Hidden / kUnits;
  int direction = block_x() / kBlocks % 2, first_unit = block_x() % kBlocks * kUnits;
  int first_group = block_x() / (2 * kBlocks), groups_at_once = blocks_x() / (2 * kBlocks);
  // Outside an mma a thread has this unit and the next, of the text that is its lane's row.
  int unit = first_unit + 8 * warp_index() + lane_column();
};

// Copies the block's rows of two gates to shared memory, as [2][kUnits][Hidden + kSkew].
template <class T, int Hidden>
FASTCBM_DEVICE const T* stage_weights(const LstmCall& call, Place<Hidden> place, int first_gate) {
  T* const staged = free_memory<T, Hidden>();
  const T* weight = static_cast<const T*>(call.weight) +
                    ((place.direction * kGates + first_gate) * Hidden + place.first_unit) * Hidden;
  for (int i = 8 * thread_index(); i < 2 * kUnits * Hidden; i += 8 * kThreads) {
    const int row = i / Hidden, k = i % Hidden;
    copy_async(staged + row * (Hidden + kSkew) + k,
               weight + (row / kUnits * Hidden + row % kUnits) * Hidden + k);
  }
  wait_copies();
  sync_block();
  return staged;
}

// A thread's text in one tile.
struct Walk {
  int first = 0, length = 0, steps = 0, stride = 1;

  FASTCBM_DEVICE void begin(const Arguments& arguments, int group, int tile, int direction) {
    const LstmCall& call = arguments.call;
    const int slot = (group * arguments.tiles + tile) * kTexts + lane_row();
    length = 0;
    stride = 1 - 2 * direction;
    if (tile < arguments.tiles && slot < call.texts.count) {
      const int64_t* bounds = call.texts.offsets + (call.order ? call.order[slot] : slot);
      length = bounds[1] - bounds[0];
      first = bounds[direction] - direction;
    }
    steps = length;
    FASTCBM_UNROLL
    for (int distance = 4; distance < kWarp; distance *= 2)
      steps = greater(steps, shuffle_xor(steps, distance));
  }
  FASTCBM_DEVICE int64_t token(int step) const { return first + stride * step; }
};

// Two factors of two units, which only these kernels read.
struct alignas(8) TwoFactors {
  uint32_t pairs[2];
};

template <int Hidden>
FASTCBM_DEVICE TwoFactors* factors_of(const LstmCall& call, Place<Hidden> place, int64_t token) {
  return static_cast<TwoFactors*>(call.factors) +
         (2 * token + place.direction) * (kFactors / 2 * Hidden / 2) + place.unit / 2;
}

FASTCBM_DEVICE float sigmoid(float x) { return 0.5f * fast_tanh(0.5f * x) + 0.5f; }

template <class T, int Hidden, bool Clustered>
FASTCBM_KERNEL(kThreads, 1)
void lstm_kernel(Arguments arguments) {
  constexpr int kSteps = Hidden / 16, kBlocks = Hidden / kUnits;
  const LstmCall& call = arguments.call;
  const Place<Hidden> place;
  // Rows g and g + 8 of an mma are two gates of one unit.
  uint32_t weights[2][kSteps][4];
  FASTCBM_UNROLL
  for (int m = 0; m < 2; ++m) {
    const int row = lane_index() / 8 % 2 * kUnits + 8 * warp_index() + lane_index() % 8;
    const T* from =
        stage_weights<T>(call, place, 2 * m) + row * (Hidden + kSkew) + lane_index() / 16 * 8;
    FASTCBM_UNROLL
    for (int k = 0; k < kSteps; ++k) load_matrices(weights[m][k], from + 16 * k);
    sync_block();
  }
  Team<Hidden, Clustered> team(call.mailboxes);
  const T* const table =
      static_cast<const T*>(call.table) + place.direction * kGates * Hidden + place.unit;

  for (int group = place.first_group; group * arguments.tiles * kTexts < call.texts.count;
       group += place.groups_at_once) {
    Walk walks[kMostTiles];
    float cells[kMostTiles][2] = {};
    uint32_t inputs[kMostTiles][kGates], previous[kMostTiles] = {};
    int rows[kMostTiles] = {}, steps = 0;
    // The table is read a step ahead, and the number of its row two.
    const auto read_ahead = [&](int tile, int step) {
      FASTCBM_UNROLL
      for (int gate = 0; gate < kGates; ++gate)
        inputs[tile][gate] = load_pair(table + (int64_t(rows[tile]) * 2 * kGates + gate) * Hidden);
      if (step + 1 < walks[tile].length) rows[tile] = call.rows[walks[tile].token(step + 1)];
    };
    FASTCBM_UNROLL
    for (int tile = 0; tile < kMostTiles; ++tile) {
      walks[tile].begin(arguments, group, tile, place.direction);
      steps = greater(steps, walks[tile].steps);
      if (walks[tile].length) rows[tile] = call.rows[walks[tile].first];
      if (walks[tile].steps) read_ahead(tile, 0);
    }

    for (int step = 0; step < steps; ++step) {
      FASTCBM_UNROLL
      for (int tile = 0; tile < kMostTiles; ++tile) {
        const Walk& walk = walks[tile];
        if (step >= walk.steps) continue;
        float sums[kChains][2][4] = {};
        FASTCBM_UNROLL
        for (int gate = 0; gate < kGates; ++gate) {
          const uint32_t of_texts = transpose(inputs[tile][gate]);
          sums[0][gate / 2][gate % 2 * 2] = unpack<T>(of_texts, 0);
          sums[0][gate / 2][gate % 2 * 2 + 1] = unpack<T>(of_texts, 1);
        }
        read_ahead(tile, step + 1);
        if (step > 0) {
          const T* const h = reinterpret_cast<const T*>(team.receive(tile));  // [unit][text]
          FASTCBM_UNROLL
          for (int k = 0; k < kSteps; k += 2) {
            uint32_t b[4];
            load_two_b_down(b, h + 16 * k * kTexts, kTexts);
            FASTCBM_UNROLL
            for (int i = 0; i < 4; ++i) {
              const int m = i % 2, half = i / 2;
              mma<T>(sums[(k + half) % kChains][m], weights[m][k + half], b[2 * half],
                     b[2 * half + 1]);
            }
          }
        }

        float gates[kGates][2], before[2], squashed[2], state[2];
        FASTCBM_UNROLL
        for (int text = 0; text < 2; ++text) {
          FASTCBM_UNROLL
          for (int gate = 0; gate < kGates; ++gate) {
            float sum = sums[0][gate / 2][gate % 2 * 2 + text];
            FASTCBM_UNROLL
            for (int i = 1; i < kChains; ++i) sum += sums[i][gate / 2][gate % 2 * 2 + text];
            gates[gate][text] = gate == kToCandidate ? fast_tanh(sum) : sigmoid(sum);
          }
          before[text] = cells[tile][text];
          cells[tile][text] = gates[1][text] * before[text] + gates[0][text] * gates[2][text];
          squashed[text] = fast_tanh(cells[tile][text]);
          state[text] = gates[3][text] * squashed[text];
        }
        uint32_t words[kBlocks];
        FASTCBM_UNROLL
        for (int block = 0; block < kBlocks; ++block) words[block] = pack<T>(state[0], state[1]);
        if (step + 1 < walk.steps) team.send(tile, words);

        const bool is_real = step < walk.length;
        const int64_t token = walk.token(step);
        const uint32_t of_units = transpose(words[0]);
        T* const states = static_cast<T*>(call.states) + place.unit;
        if (is_real)
          store_pair(states + (place.direction * call.texts.tokens + token) * Hidden, of_units);
        if (!call.factors) continue;
        float factors[kFactors][2];
        FASTCBM_UNROLL
        for (int text = 0; text < 2; ++text) {
          const float in = gates[0][text], forget = gates[1][text], candidate = gates[2][text],
                      out = gates[3][text];
          factors[kToInput][text] = candidate * in * (1 - in);
          factors[kToForget][text] = before[text] * forget * (1 - forget);
          factors[kToCandidate][text] = in * (1 - candidate * candidate);
          factors[kToOutput][text] = state[text] * (1 - out);
          factors[kToCell][text] = out - state[text] * squashed[text];
          factors[kForgotten][text] = 1 - forget;
        }
        FASTCBM_UNROLL
        for (int i = 0; i < kFactors; i += 2) {
          const TwoFactors two = {transpose(pack<T>(factors[i][0], factors[i][1])),
                                  transpose(pack<T>(factors[i + 1][0], factors[i + 1][1]))};
          if (is_real) factors_of(call, place, token)[i / 2 * Hidden / 2] = two;
        }
        T* const saved = static_cast<T*>(call.previous) + place.unit;
        if (is_real) store_pair(saved + (2 * token + place.direction) * Hidden, previous[tile]);
        previous[tile] = of_units;
      }
    }
  }
  team.close();
}

template <class T, int Hidden, bool Clustered>
FASTCBM_KERNEL(kThreads, 1)
void lstm_backward_kernel(Arguments arguments) {
  constexpr int kSteps = kGates * kUnits / 16, kBlocks = Hidden / kUnits;
  const LstmCall& call = arguments.call;
  const Place<Hidden> place;
  // Rows g and g + 8 of an mma are a unit of each of two blocks, so every warp sends to all.
  uint32_t weights[kBlocks / 2][kSteps][4];
  FASTCBM_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int row = lane_index() / 16 * 8 + lane_index() % 8;
    const T* from = stage_weights<T>(call, place, 2 * half) + row * (Hidden + kSkew) +
                    lane_index() / 8 % 2 * kUnits + 8 * warp_index();
    FASTCBM_UNROLL
    for (int i = 0; i < kBlocks / 2 * kSteps / 2; ++i) {
      const int m = i / (kSteps / 2), k = i % (kSteps / 2);
      load_matrices<true>(weights[m][half * kSteps / 2 + k],
                          from + 16 * k * (Hidden + kSkew) + 2 * m * kUnits);
    }
    sync_block();
  }
  Team<Hidden, Clustered> team(call.mailboxes);

  for (int group = place.first_group; group * arguments.tiles * kTexts < call.texts.count;
       group += place.groups_at_once) {
    Walk walks[kMostTiles];
    float carried[kMostTiles][2] = {};
    TwoFactors factors[kMostTiles][kFactors / 2] = {};
    uint32_t d_x[kMostTiles] = {};
    int steps = 0;
    // Until its last token comes, a text has zeros for everything.
    const auto read_ahead = [&](int tile, int step) {
      if (step < 0 || step >= walks[tile].length) return;
      const int64_t token = walks[tile].token(step);
      FASTCBM_UNROLL
      for (int i = 0; i < kFactors / 2; ++i)
        factors[tile][i] = factors_of(call, place, token)[i * Hidden / 2];
      d_x[tile] = load_pair(static_cast<const T*>(call.d_x) + token * Hidden + place.unit);
    };
    FASTCBM_UNROLL
    for (int tile = 0; tile < kMostTiles; ++tile) {
      walks[tile].begin(arguments, group, tile, place.direction);
      steps = greater(steps, walks[tile].steps);
      read_ahead(tile, walks[tile].steps - 1);
    }

    for (int step = steps - 1; step >= 0; --step) {
      FASTCBM_UNROLL
      for (int tile = 0; tile < kMostTiles; ++tile) {
        const Walk& walk = walks[tile];
        if (step >= walk.steps) continue;
        uint32_t parts[4] = {};
        if (step + 1 < walk.steps) {
          const int first_word = lane_index() / 8 % kBlocks * kThreads + warp_index() * kWarp;
          load_matrices<true>(parts, team.receive(tile) + first_word + lane_index() % 8 * 4);
        }
        float d_gates[kGates][2];
        FASTCBM_UNROLL
        for (int i = 0; i < 2; ++i) {
          const auto factor = [&](int at) {
            return unpack<T>(factors[tile][at / 2].pairs[at % 2], i);
          };
          float dh = unpack<T>(d_x[tile], i);
          FASTCBM_UNROLL
          for (int block = 0; block < kBlocks; ++block) dh += unpack<T>(parts[block], i);
          const float dc = dh * factor(kToCell) + carried[tile][i];
          carried[tile][i] = dc - dc * factor(kForgotten);
          FASTCBM_UNROLL
          for (int gate = 0; gate < kGates; ++gate)
            d_gates[gate][i] = (gate == kToOutput ? dh : dc) * factor(gate);
        }
        T* const own =
            free_memory<T, Hidden>() + tile * kTexts * kGateStride;  // [text][gate][unit]
        uint32_t packed[kGates];
        FASTCBM_UNROLL
        for (int gate = 0; gate < kGates; ++gate) {
          packed[gate] = pack<T>(d_gates[gate][0], d_gates[gate][1]);
          store_pair(own + lane_row() * kGateStride + gate * kUnits + place.unit % kUnits,
                     packed[gate]);
        }
        read_ahead(tile, step - 1);

        if (step > 0) {
          sync_block();
          float sums[kChains][kBlocks / 2][4] = {};
          FASTCBM_UNROLL
          for (int k = 0; k < kSteps; k += 2) {
            uint32_t b[4];
            load_two_b(b, own + 16 * k, kGateStride);
            FASTCBM_UNROLL
            for (int i = 0; i < kBlocks; ++i) {
              const int m = i % (kBlocks / 2), half = i / (kBlocks / 2);
              mma<T>(sums[(k + half) % kChains][m], weights[m][k + half], b[2 * half],
                     b[2 * half + 1]);
            }
          }
          uint32_t words[kBlocks];
          FASTCBM_UNROLL
          for (int block = 0; block < kBlocks; ++block) {
            float sum[2] = {};
            FASTCBM_UNROLL
            for (int i = 0; i < 2 * kChains; ++i)
              sum[i % 2] += sums[i / 2][block / 2][block % 2 * 2 + i % 2];
            words[block] = pack<T>(sum[0], sum[1]);
          }
          team.send(tile, words);
        }
        if (step >= walk.length) continue;
        T* const out = static_cast<T*>(call.d_gates) +
                       (2 * walk.token(step) + place.direction) * kGates * Hidden + place.unit;
        FASTCBM_UNROLL
        for (int gate = 0; gate < kGates; ++gate) store_pair(out + gate * Hidden, packed[gate]);
      }
    }
  }
  team.close();
}

struct Plan {
  int tiles, blocks;
};

// Clusters are scheduled as others end. Without them, a grid that just fits loops over the texts.
Plan plan_of(int device, int texts, int hidden, bool clustered) {
  const int pair = 2 * hidden / kUnits, tiles = tiles_of(texts, kTexts);
  // A cluster stays within one part of the chip, which leaves some multiprocessors over.
  const int fitting = std::max(1, multiprocessors(device) * (clustered ? 7 : 8) / 8 / pair);
  const int each = std::clamp<int>(tiles_of(tiles, fitting), 1, kMostTiles);
  const int groups = tiles_of(tiles, each);
  return {each, pair * (clustered ? groups : std::min(groups, fitting))};
}

// Calls pick(T{}, the hidden width, whether in clusters) for a kernel, and launches that.
template <class Pick>
void launch_lstm(const LstmCall& call, Target target, Pick pick) {
  const bool clustered = !call.mailboxes;
  const Plan plan = plan_of(target.device, call.texts.count, call.hidden, clustered);
  const auto with_width = [&](auto type, auto hidden) {
    constexpr int kHidden = decltype(hidden)::value;
    launch(clustered ? pick(type, hidden, std::true_type()) : pick(type, hidden, std::false_type()),
           target, {plan.blocks, 1, kThreads, kSharedBytes<kHidden>, kHidden / kUnits, clustered},
           Arguments{call, plan.tiles});
  };
  with_type(target, [&](auto type) {
    call.hidden == 256 ? with_width(type, std::integral_constant<int, 256>())
                       : with_width(type, std::integral_constant<int, 128>());
  });
}

}  // namespace

bool has_clusters(int device) { return runs_in_clusters(lstm_kernel<Bf16, 256, true>, device); }

int64_t lstm_mailbox_words(int device, int texts, int hidden) {
  return plan_of(device, texts, hidden, false).blocks * 2 * kMostTiles * hidden / kUnits * kThreads;
}

void lstm(const LstmCall& call, Target target) {
  launch_lstm(call, target, [](auto type, auto hidden, auto clustered) {
    return lstm_kernel<decltype(type), decltype(hidden)::value, decltype(clustered)::value>;
  });
}

void lstm_backward(const LstmCall& call, Target target) {
  launch_lstm(call, target, [](auto type, auto hidden, auto clustered) {
    return lstm_backward_kernel<decltype(type), decltype(hidden)::value,
                                decltype(clustered)::value>;
  });
}

}  // namespace fastcbm::cuda
