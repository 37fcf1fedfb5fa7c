// The part of CUDA C++ that TVM's generated code uses, for a host compiler.
//
// It precedes every kernel, so it includes no system header: those would dominate the build time.
#pragma once

#include "cuda_types.h"
#include "interface.h"
#include "ptx.h"

#define __CUDA_ARCH__ 900
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes)

#define threadIdx emu::ThreadIndex()
#define blockIdx emu::BlockIndex()
#define blockDim emu::BlockSize()
#define gridDim emu::GridSize()

// ---- Barriers and warps ----

// Macros, because the emulator tells one call from another by its return address.
#define __syncthreads emu::SyncBlock
#define __activemask emu::ActiveMask
#define __ballot_sync emu::Ballot

inline void __syncwarp(unsigned mask = ~0u) { emu::Ballot(mask, false); }
inline bool __any_sync(unsigned mask, bool vote) { return emu::Ballot(mask, vote); }
inline bool __all_sync(unsigned mask, bool vote) { return !emu::Ballot(mask, !vote); }
inline void __threadfence() {}

namespace emu {

template <class To, class From>
To BitCast(From value) {
  To result = To();
  __builtin_memcpy(static_cast<void*>(&result), &value,
                   sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

// Reads lane `source` of the caller's group of `width` lanes, or its own value if there is none.
template <class T>
T Shuffle(unsigned mask, T value, int source, int width) {
  static_assert(sizeof(T) <= 8);
  int lane = source >= 0 && source < width ? Lane() / width * width + source : Lane();
  return BitCast<T>(Exchange(mask, BitCast<unsigned long long>(value), lane));
}

}  // namespace emu

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return emu::Shuffle(mask, value, lane & (width - 1), width);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = 32) {
  return emu::Shuffle(mask, value, emu::Lane() % width - delta, width);
}
template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = 32) {
  return emu::Shuffle(mask, value, emu::Lane() % width + delta, width);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  return emu::Shuffle(mask, value, (emu::Lane() % width) ^ bits, width);
}

// ---- Memory ----

template <class T>
T __ldg(const T* data) {
  return *data;
}

// No thread is ever interrupted, so all that an atomic needs is to be exempt from the race check.
// The copies are of bytes because a class's own copy would be checked again.
#define EMU_ATOMIC(name, update, ...)                                   \
  template <class T>                                                    \
  __attribute__((no_sanitize("thread"))) T name(T* data, __VA_ARGS__) { \
    emu::CheckAccess(data, sizeof(T), emu::Access::kAtomic);            \
    T old;                                                              \
    __builtin_memcpy(static_cast<void*>(&old), data, sizeof(T));        \
    T result = update;                                                  \
    __builtin_memcpy(static_cast<void*>(data), &result, sizeof(T));     \
    return old;                                                         \
  }
// Only the pointer decides the type.
#define EMU_OPERAND decltype(T())

EMU_ATOMIC(atomicAdd, old + value, EMU_OPERAND value)
EMU_ATOMIC(atomicSub, old - value, EMU_OPERAND value)
EMU_ATOMIC(atomicAnd, (old & value), EMU_OPERAND value)
EMU_ATOMIC(atomicOr, old | value, EMU_OPERAND value)
EMU_ATOMIC(atomicXor, old ^ value, EMU_OPERAND value)
EMU_ATOMIC(atomicMin, value < old ? value : old, EMU_OPERAND value)
EMU_ATOMIC(atomicMax, value > old ? value : old, EMU_OPERAND value)
EMU_ATOMIC(atomicExch, value, EMU_OPERAND value)
EMU_ATOMIC(atomicCAS, old == expected ? value : old, EMU_OPERAND expected, EMU_OPERAND value)

// ---- Integers ----

#define EMU_MIN_MAX(T)                             \
  inline T min(T a, T b) { return a < b ? a : b; } \
  inline T max(T a, T b) { return a > b ? a : b; }

EMU_MIN_MAX(int)
EMU_MIN_MAX(unsigned)
EMU_MIN_MAX(long)
EMU_MIN_MAX(unsigned long)
EMU_MIN_MAX(long long)
EMU_MIN_MAX(unsigned long long)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

// ---- Floats ----

#define CUDART_INF __builtin_inf()
#define CUDART_INF_F __builtin_inff()
#define CUDART_NAN __builtin_nan("")
#define CUDART_NAN_F __builtin_nanf("")

#define EMU_UNARY(name)            \
  extern "C" double name(double);  \
  extern "C" float name##f(float); \
  inline float __##name##f(float x) { return name##f(x); }
#define EMU_BINARY(name)                  \
  extern "C" double name(double, double); \
  extern "C" float name##f(float, float); \
  inline float __##name##f(float x, float y) { return name##f(x, y); }
#define EMU_UNARY_WITH_HALF(name)                              \
  EMU_UNARY(name)                                              \
  template <int kBits>                                         \
  emu::NarrowFloat<kBits> h##name(emu::NarrowFloat<kBits> x) { \
    return name##f(x);                                         \
  }

// clang-format off
EMU_UNARY_WITH_HALF(ceil) EMU_UNARY_WITH_HALF(floor) EMU_UNARY_WITH_HALF(rint)
EMU_UNARY_WITH_HALF(trunc) EMU_UNARY_WITH_HALF(sqrt) EMU_UNARY_WITH_HALF(sin)
EMU_UNARY_WITH_HALF(cos) EMU_UNARY_WITH_HALF(exp) EMU_UNARY_WITH_HALF(exp2)
EMU_UNARY_WITH_HALF(exp10) EMU_UNARY_WITH_HALF(log) EMU_UNARY_WITH_HALF(log2)
EMU_UNARY_WITH_HALF(log10)
EMU_UNARY(fabs) EMU_UNARY(round) EMU_UNARY(nearbyint) EMU_UNARY(cbrt) EMU_UNARY(erf)
EMU_UNARY(log1p) EMU_UNARY(tan) EMU_UNARY(asin) EMU_UNARY(acos) EMU_UNARY(atan) EMU_UNARY(sinh)
EMU_UNARY(cosh) EMU_UNARY(tanh) EMU_UNARY(asinh) EMU_UNARY(acosh) EMU_UNARY(atanh)
EMU_BINARY(pow) EMU_BINARY(fmod) EMU_BINARY(fmin) EMU_BINARY(fmax) EMU_BINARY(atan2)
EMU_BINARY(hypot) EMU_BINARY(copysign) EMU_BINARY(nextafter)
    // clang-format on

    // As on a GPU, these drop a NaN.
    inline float min(float a, float b) {
  return fminf(a, b);
}
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1 / x; }
inline int __float_as_int(float x) { return emu::BitCast<int>(x); }
inline float __int_as_float(int x) { return emu::BitCast<float>(x); }
inline double __longlong_as_double(long long x) { return emu::BitCast<double>(x); }

inline half __float2half(float x) { return x; }
inline half __float2half_rn(float x) { return x; }
inline float __half2float(half x) { return x; }
inline nv_bfloat16 __float2bfloat16(float x) { return x; }
inline nv_bfloat16 __float2bfloat16_rn(float x) { return x; }
inline float __bfloat162float(nv_bfloat16 x) { return x; }
inline bool __hgt(float a, float b) { return a > b; }
inline bool __hlt(float a, float b) { return a < b; }
inline bool __hisnan(float x) { return x != x; }
template <int kBits>
emu::NarrowFloat<kBits> __habs(emu::NarrowFloat<kBits> x) {
  return fabsf(x);
}

// ---- Entry points ----

namespace emu {

// Unchecked: the arguments are the only host memory that a kernel may read.
template <class... Parameters>
__attribute__((no_sanitize("thread"))) void Call(void (*kernel)(Parameters...), void** arguments) {
  struct Caller {
    Caller(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  // Braces, because they evaluate from left to right.
  Caller{kernel, *static_cast<Parameters*>(*arguments++)...};
}

}  // namespace emu

#define EMU_EXPORT(kernel) \
  extern "C" void emulate_##kernel(void** arguments) { emu::Call(kernel, arguments); }
