#pragma once

#include <cstddef>

namespace emu {

using Kernel = void (*)(void** arguments);

constexpr int kWarpSize = 32;
constexpr size_t kMaxThreadsPerBlock = 1024;
constexpr size_t kMaxStaticShared = 48 << 10;
constexpr size_t kMaxShared = 227 << 10;  // As on sm_90.

// Runs a kernel to its end. `extents` holds the grid's x, y and z, then the block's.
// Throws std::runtime_error if the launch is invalid or a thread breaks a rule.
void Launch(Kernel kernel, void** arguments, const size_t extents[6], size_t dynamic_shared_bytes,
            const void* stream);

}  // namespace emu
