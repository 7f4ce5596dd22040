/* What the kernels ask of a compiler, and floats as bits. emit/library.py gathers these headers into one file. */

#include <stddef.h>
#include <stdint.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "NaN marks missing readings, so build this file without -ffast-math and -ffinite-math-only."
#endif

#if defined(__clang__)
/* A fused multiply-add rounds differently, and one bit can send a tree down another branch. */
#pragma STDC FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Wpass-failed" /* unrolling is a wish */
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif

#if !ET_SOFT_FLOAT && defined(__SOFTFP__) && defined(LIB_PICO_FLOAT_PICO) && !PICO_FLOAT_PROPAGATE_NANS
#error "The ROM's arithmetic loses NaN. Export with --target cortex-m0plus, or set PICO_FLOAT_PROPAGATE_NANS=1."
#endif

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Woverlength-strings"
#define ET_INLINE static inline __attribute__((always_inline, unused))
#define ET_ONCE static __attribute__((noinline, unused))
#define ET_ALIGNED __attribute__((aligned(ET_LANES > 1 ? 64 : 4)))
#define ET_UNROLL _Pragma("GCC unroll 64")
#define ET_UNROLL_BY_4 _Pragma("GCC unroll 4")
#define ET_UNROLL_BY_8 _Pragma("GCC unroll 8")
#define ET_UNROLL_BY_25 _Pragma("GCC unroll 25")
#define ET_ROLLED _Pragma("GCC unroll 1")
#define ET_PREFETCH(address) (ET_LANES > 1 ? __builtin_prefetch(address) : (void)0)
#define ET_NAN __builtin_nanf("")
#define ET_INFINITY __builtin_inff()
#else
#define ET_INLINE static inline
#define ET_ONCE static
#define ET_ALIGNED
#define ET_UNROLL
#define ET_UNROLL_BY_4
#define ET_UNROLL_BY_8
#define ET_UNROLL_BY_25
#define ET_ROLLED
#define ET_PREFETCH(address)
#define ET_NAN et_from_bits(0x7fc00000u)
#define ET_INFINITY et_from_bits(ET_INFINITE_BITS)
#endif

/* On a core that runs one instruction at a time, a loop's own are worth saving. */
#if ET_LANES == 1 || defined(__ARM_FEATURE_MVE)
#define ET_UNROLL_SCALAR ET_UNROLL_BY_4
#else
#define ET_UNROLL_SCALAR
#endif

#ifdef __has_builtin
#define ET_HAS_BUILTIN(name) __has_builtin(name)
#else
#define ET_HAS_BUILTIN(name) 0
#endif

#define ET_FOR(i, count) ET_ROLLED for (int i = 0; i < (count); i++)

typedef union {
    float value;
    uint32_t bits;
} et_word;

ET_INLINE uint32_t et_bits(float x) { return (et_word){.value = x}.bits; }
ET_INLINE float et_from_bits(uint32_t bits) { return (et_word){.bits = bits}.value; }

#define ET_SIGN 0x80000000u
#define ET_INFINITE_BITS 0x7f800000u

/* Hides a value from the compiler, which would otherwise work it out again, or in a slower way. */
ET_INLINE uintptr_t et_hidden(uintptr_t value)
{
#ifdef __GNUC__
    __asm__("" : "+r"(value));
#endif
    return value;
}

ET_INLINE void *et_origin(uintptr_t address) { return (void *)et_hidden(address); }

ET_INLINE int et_is_missing(float x) { return et_bits(x) << 1 > ET_INFINITE_BITS << 1; }
