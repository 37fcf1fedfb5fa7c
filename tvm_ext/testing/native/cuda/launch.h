#pragma once

#include <cstddef>

namespace emu {

using Kernel = void (*)(void** arguments);

constexpr int kWarpSize = 32;
constexpr size_t kMaxThreadsPerBlock = 1024;
constexpr size_t kMaxStaticShared = 48 << 10;
constexpr size_t kMaxShared = 227 << 10;  // As on sm_90.

// See traffic.h. A sector is 32 bytes of global memory.
struct Traffic {
  long shared_requests = 0, bank_conflicts = 0, sectors = 0, wasted_sectors = 0;
};

// Waits for the whole warp, and gives the words that each lane has passed.
using Words = unsigned[6];
const Words* Gather(const unsigned* words, int count);
void* SharedPointer(unsigned address);

// Runs a kernel to its end. `extents` holds the grid's x, y and z, then the block's.
// It adds to `traffic`, unless that is null.
// Throws std::runtime_error if the launch is invalid or a thread breaks a rule.
void Launch(Kernel kernel, void** arguments, const size_t extents[6], size_t dynamic_shared_bytes,
            const void* stream, Traffic* traffic);

}  // namespace emu
