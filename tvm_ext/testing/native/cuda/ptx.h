// The PTX instructions that the emulator knows, each under its mnemonic and with its operands in
// the order of the text. cuda_emulator.py turns `asm volatile` into such calls.
#pragma once

#include "interface.h"

inline unsigned __cvta_generic_to_shared(const void* data) { return emu::SharedAddress(data); }

namespace ptx {

inline void cp_async_ca_shared_global(unsigned to, const void* from, int bytes, int read) {
  emu::StartCopy(to, from, bytes, read);
}
inline void cp_async_cg_shared_global(unsigned to, const void* from, int bytes, int read) {
  emu::StartCopy(to, from, bytes, read);
}
inline void cp_async_commit_group() { emu::CommitCopies(); }
inline void cp_async_wait_group(int pending) { emu::AwaitCopies(pending); }

inline void cvt_rn_f16x2_f32(unsigned& pair, float high, float low) {
  pair = emu::Encode(high, 10) << 16 | emu::Encode(low, 10);
}
inline void cvt_rn_bf16x2_f32(unsigned& pair, float high, float low) {
  pair = emu::Encode(high, 7) << 16 | emu::Encode(low, 7);
}

#define EMU_LDMATRIX(name, turned)                                                         \
  inline void name(unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned address) { \
    unsigned words[4];                                                                     \
    emu::LoadMatrices(words, address, turned);                                             \
    a = words[0], b = words[1], c = words[2], d = words[3];                                \
  }
EMU_LDMATRIX(ldmatrix_sync_aligned_m8n8_x4_shared_b16, false)
EMU_LDMATRIX(ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16, true)

#define EMU_MMA(shape, kind, T, left, right)                                                  \
  inline void mma_sync_aligned_##shape##_row_col_##kind##_##left##_##right##_##kind(          \
      T& d0, T& d1, T& d2, T& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3,         \
      unsigned b0, unsigned b1, T c0, T c1, T c2, T c3) {                                     \
    unsigned words[] = {a0, a1, a2, a3, b0, b1};                                              \
    double sums[4];                                                                           \
    emu::MultiplyMatrices(sums, words, emu::Factor::left, emu::Factor::right);                \
    d0 = c0 + T(sums[0]), d1 = c1 + T(sums[1]), d2 = c2 + T(sums[2]), d3 = c3 + T(sums[3]);   \
  }
EMU_MMA(m16n8k16, f32, float, f16, f16)
EMU_MMA(m16n8k16, f32, float, bf16, bf16)
EMU_MMA(m16n8k32, s32, int, s8, s8)
EMU_MMA(m16n8k32, s32, int, s8, u8)
EMU_MMA(m16n8k32, s32, int, u8, s8)
EMU_MMA(m16n8k32, s32, int, u8, u8)

}  // namespace ptx
