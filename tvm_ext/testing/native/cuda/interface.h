// What compiled kernels call in the emulator. It includes nothing, to keep their builds short.
#pragma once

namespace emu {

using Size = decltype(sizeof 0);

struct Dim3 {
  unsigned x, y, z;
};

// Execution: see launch.cc.
Dim3 ThreadIndex();
Dim3 BlockIndex();
Dim3 BlockSize();
Dim3 GridSize();
int Lane();
void SyncBlock();
unsigned ActiveMask();
// Waits for the lanes in `mask`, and returns the value that lane `source` passed.
unsigned long long Exchange(unsigned mask, unsigned long long value, int source);
unsigned Ballot(unsigned mask, bool vote);

// The running block's copy of the shared array that was declared as number `id`.
void* StaticShared(int id, Size bytes);
void* DynamicShared();
// Its address of 32 bits, as PTX takes one.
unsigned SharedAddress(const void* data);

// Asynchronous copies. One has not happened until its thread has waited for its group.
void StartCopy(unsigned to, const void* from, int bytes, int read);
void CommitCopies();
void AwaitCopies(int pending);

// See tensor_cores.cc.
enum class Factor { f16, bf16, s8, u8 };
void LoadMatrices(unsigned words[4], unsigned address, bool turned);
void MultiplyMatrices(double sums[4], const unsigned words[6], Factor left, Factor right);

// Checks. One that fails does not return: it ends the launch with an error.
enum class Access { kLoad, kStore, kAtomic };
void CheckAccess(const volatile void* data, Size bytes, Access access);
void CheckAlignment(const volatile void* data, Size alignment);
void CheckLocalIndex(long long index, Size size);

// 16-bit floats with the given number of fraction bits: see narrow_float.cc.
unsigned short Encode(double value, int fraction_bits);
float Decode(unsigned short bits, int fraction_bits);

}  // namespace emu
