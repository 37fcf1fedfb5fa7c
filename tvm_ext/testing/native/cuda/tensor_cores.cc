// `ldmatrix` and `mma`, by the fragment layouts of the PTX manual.
//
// A lane is member t of group g, where lane = 4g + t. Each function first gathers the warp's words.

#include "interface.h"
#include "launch.h"

namespace emu {
namespace {

int PerWord(Factor factor) { return factor == Factor::f16 || factor == Factor::bf16 ? 2 : 4; }

double Element(unsigned word, int at, Factor factor) {
  switch (factor) {
    case Factor::f16:
      return Decode(word >> 16 * at, 10);
    case Factor::bf16:
      return Decode(word >> 16 * at, 7);
    case Factor::s8:
      return static_cast<signed char>(word >> 8 * at);
    default:
      return static_cast<unsigned char>(word >> 8 * at);
  }
}

}  // namespace

// Lanes 8m to 8m + 7 name the rows of matrix m. A lane gets the elements 2t and 2t + 1 of its row
// g, or if it is turned, of its column g.
void LoadMatrices(unsigned words[4], unsigned address, bool turned) {
  const void* row = SharedPointer(address);
  CheckAccess(row, 16, Access::kLoad);
  const Words* lanes = Gather(static_cast<const unsigned*>(row), 4);
  int g = Lane() / 4, t = Lane() % 4;
  for (int m = 0; m < 4; ++m) {
    auto element = [&](int i, int j) { return lanes[8 * m + i][j / 2] >> j % 2 * 16 & 0xffff; };
    words[m] = turned ? element(2 * t, g) | element(2 * t + 1, g) << 16 : lanes[8 * m + g][t];
  }
}

// With n elements to a word, the words of A hold from depth nt on: row g, row g + 8, and both again
// 4n deeper. Those of B hold column g at the same two depths. Sum i is of row g + 8 (i / 2) and
// column 2t + i % 2.
void MultiplyMatrices(double sums[4], const unsigned words[6], Factor left, Factor right) {
  const Words* lanes = Gather(words, 6);
  int g = Lane() / 4, t = Lane() % 4, n = PerWord(left);
  for (int i = 0; i < 4; ++i) {
    int row = g + 8 * (i / 2), column = 2 * t + i % 2;
    sums[i] = 0;
    for (int depth = 0; depth < 8 * n; ++depth) {
      int deeper = depth / (4 * n), member = depth / n % 4;
      unsigned a = lanes[4 * (row % 8) + member][row / 8 + 2 * deeper];
      unsigned b = lanes[4 * column + member][4 + deeper];
      sums[i] += Element(a, depth % n, left) * Element(b, depth % n, right);
    }
  }
}

}  // namespace emu
