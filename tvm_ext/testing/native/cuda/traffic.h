// Counts what the loops of a kernel waste of memory's bandwidth.
//
// Lanes run one after another here. So the accesses that a warp makes together are told by their
// place in the code, and by how often a lane has passed it. The first time does not count.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "launch.h"

namespace emu {

class TrafficCounter {
 public:
  void Note(int thread, uint64_t site, uintptr_t address, size_t bytes, bool is_shared) {
    int pass = passes_[{thread, site}]++;
    if (!pass) return;
    // Shared memory serves 128 bytes at a time, so lanes with wider accesses take turns.
    int lanes = is_shared ? std::min<size_t>(kWarpSize, 128 / bytes) : kWarpSize;
    auto& touched = requests_[{is_shared, thread / lanes, site, pass}];
    for (size_t byte = 0; byte < bytes; ++byte) touched.insert(address + byte);
  }

  // Adds the block that has just ended.
  void AddTo(Traffic& total) {
    for (const auto& [key, touched] : requests_) {
      std::set<uintptr_t> units;
      bool is_shared = std::get<0>(key);
      for (uintptr_t byte : touched) units.insert(byte / (is_shared ? 4 : 32));
      if (is_shared) {
        int banks[32] = {};
        for (uintptr_t word : units) ++banks[word % 32];
        total.shared_requests += 1;
        total.bank_conflicts += *std::max_element(banks, banks + 32) - 1;
      } else {
        total.sectors += units.size();
        total.wasted_sectors += units.size() - (touched.size() + 31) / 32;
      }
    }
    passes_.clear();
    requests_.clear();
  }

 private:
  std::map<std::pair<int, uint64_t>, int> passes_;
  std::map<std::tuple<bool, int, uint64_t, int>, std::set<uintptr_t>> requests_;
};

}  // namespace emu
