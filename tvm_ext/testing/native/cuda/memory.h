// Emulated device memory.
//
// Every buffer lies alone in a 2 GiB slot of one reserved address range. An address therefore
// names its buffer with one division, and a stray index lands in empty space, not in a neighbour.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <vector>

namespace emu {

// Fills fresh memory. It reads as NaN or -1, so a missing initialization shows in the results.
constexpr int kPoison = 0xff;

// When a thread touched a byte of shared memory, by the barriers that it had passed.
struct Touch {
  uint64_t block_phase = 0;
  uint32_t warp_phase = 0;
  int thread = 0;
};

struct History {
  Touch load, store;
};

// Kernels run at once, but their stores count as unfinished until the host waits for their stream.
using Stream = const void*;

struct Buffer {
  char* data = nullptr;  // Null while the slot is free.
  size_t size = 0;
  std::vector<History> history;  // For each byte of shared memory; empty for global memory.
  std::optional<Stream> unfinished;

  bool RacesWith(Stream stream) const { return unfinished && *unfinished != stream; }

  bool Contains(const char* first, size_t bytes) const {
    return data && first >= data && first + bytes <= data + size;
  }
};

class Memory {
 public:
  static Memory& Global() {
    static auto* instance = new Memory;  // Never freed: arrays may outlive static destructors.
    return *instance;
  }

  Buffer* Allocate(size_t bytes) {
    if (bytes > kSlotBytes / 2) throw std::runtime_error("an emulated buffer holds at most 1 GiB");
    std::lock_guard lock(mutex_);
    // Slots are taken in rotation, so that a freed one stays empty for long and traps late uses.
    for (size_t tried = 0; tried < kSlots; ++tried) {
      size_t slot = next_++ % kSlots;
      Buffer& buffer = buffers_[slot];
      if (buffer.data) continue;
      buffer.data = Map(base_ + slot * kSlotBytes + kSlotBytes / 4, bytes, PROT_READ | PROT_WRITE);
      buffer.size = bytes;
      std::memset(buffer.data, kPoison, bytes);
      return &buffer;
    }
    throw std::runtime_error("too many live buffers on the emulated GPU");
  }

  void Free(Buffer* buffer) {
    std::lock_guard lock(mutex_);
    Map(buffer->data, buffer->size, PROT_NONE);
    *buffer = Buffer();
  }

  void Finish(Stream stream) {
    std::lock_guard lock(mutex_);
    for (size_t slot = 0; slot < std::min(next_, kSlots); ++slot) {
      if (buffers_[slot].unfinished == stream) buffers_[slot].unfinished.reset();
    }
  }

  int Live() {
    std::lock_guard lock(mutex_);
    int count = 0;
    for (const Buffer& buffer : buffers_) count += buffer.data != nullptr;
    return count;
  }

  // The slot around an address, or null if it is not device memory at all.
  Buffer* Find(const volatile void* address) {
    uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base_);
    return offset < kSlots * kSlotBytes ? &buffers_[offset / kSlotBytes] : nullptr;
  }

  // Maps zero pages at `address`, or anywhere if that is null. They cost nothing until touched.
  static char* Map(char* address, size_t bytes, int protection) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    void* data = mmap(address, bytes ? bytes : 1, protection, flags, -1, 0);
    if (data == MAP_FAILED) throw std::runtime_error("the emulated GPU is out of address space");
    return static_cast<char*>(data);
  }

 private:
  static constexpr size_t kSlots = 8192;
  static constexpr size_t kSlotBytes = size_t{1} << 31;

  char* base_ = Map(nullptr, kSlots* kSlotBytes, PROT_NONE);
  Buffer buffers_[kSlots];
  size_t next_ = 0;
  std::mutex mutex_;
};

}  // namespace emu
