// The blocks of a team swap one word for each thread at every step of the LSTM.
//
// In a cluster (sm_90 and later) a word goes straight to the other block's shared memory, where a
// barrier counts the bytes. Otherwise it goes through the L2 cache with the message's number in
// its other half, and the receiver polls for that number. Neither needs a fence, which would wait
// for all the other stores of the step.
//
// Each channel has two boxes that take turns. A thread sends only after it has received, and what
// it received was sent by threads that had finished with the box before, so none is overwritten.
#pragma once

#include "cuda/common.cuh"

namespace fastcbm::cuda {

template <int Blocks, int Threads, int Channels, bool Clustered>
class Exchange {
 public:
  static constexpr int kWords = Blocks * Threads, kBoxes = 2 * Channels;
  static constexpr int kSharedBytes = kBoxes * (4 * kWords + 8);

  // `mailboxes` has kBoxes * kWords zeros for each block, and is not used in a cluster.
  FASTCBM_DEVICE explicit Exchange(uint64_t* mailboxes) : mailboxes_(mailboxes) {
    if constexpr (Clustered) {
      if (thread_index() < kBoxes) start_barrier(barriers() + thread_index());
      sync_cluster();
    }
  }

  FASTCBM_DEVICE static int rank() { return block_x() % Blocks; }

  // Gives each block of the team its word. All must receive before they send again.
  FASTCBM_DEVICE void send(int channel, const uint32_t (&words)[Blocks]) {
    const int box = 2 * channel + ++sent_[channel] % 2;
    const int slot = box * kWords + rank() * Threads + thread_index();
    FASTCBM_UNROLL
    for (int block = 0; block < Blocks; ++block) {
      if constexpr (Clustered) {
        send_word(block, boxes() + slot, barriers() + box, words[block]);
      } else {
        publish(mailbox(block) + slot, uint64_t(sent_[channel]) << 32 | words[block]);
      }
    }
    if (Clustered && thread_index() == 0) expect_bytes(barriers() + box, 4 * kWords);
  }

  // Waits for the words that were sent to this block, and returns them as [block][thread].
  FASTCBM_DEVICE const uint32_t* receive(int channel) const {
    const uint32_t number = sent_[channel], box = 2 * channel + number % 2;
    uint32_t* const words = boxes() + box * kWords;
    if constexpr (Clustered) {
      wait_phase(barriers() + box, (number - 1) / 2 % 2);
    } else {
      uint64_t found[Blocks];
      for (bool is_whole = false; !is_whole;) {
        is_whole = true;
        FASTCBM_UNROLL
        for (int block = 0; block < Blocks; ++block)
          found[block] = poll(mailbox(rank()) + box * kWords + block * Threads + thread_index());
        FASTCBM_UNROLL
        for (int block = 0; block < Blocks; ++block) is_whole &= found[block] >> 32 == number;
      }
      FASTCBM_UNROLL
      for (int block = 0; block < Blocks; ++block)
        words[block * Threads + thread_index()] = found[block];
      sync_block();
    }
    return words;
  }

  // No block may end while a word of its own is on the way.
  FASTCBM_DEVICE void close() const {
    if constexpr (Clustered) sync_cluster();
  }

 private:
  FASTCBM_DEVICE static uint32_t* boxes() { return reinterpret_cast<uint32_t*>(shared_memory()); }
  FASTCBM_DEVICE static uint64_t* barriers() {
    return reinterpret_cast<uint64_t*>(boxes() + kBoxes * kWords);
  }
  FASTCBM_DEVICE uint64_t* mailbox(int block) const {
    return mailboxes_ + (block_x() - rank() + block) * (kBoxes * kWords);
  }

  uint64_t* mailboxes_;
  uint32_t sent_[Channels] = {};
};

}  // namespace fastcbm::cuda
