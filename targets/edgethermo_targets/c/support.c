/* The functions that a C compiler calls on its own, for links without a C library or the compiler's. */
#pragma GCC visibility push(hidden)

#include "memory.h"

#if (defined(__arm__) && !defined(__ARM_FP)) || (defined(__riscv) && !defined(__riscv_flen))
#include "soft_float.h"
#endif

#pragma GCC visibility pop
