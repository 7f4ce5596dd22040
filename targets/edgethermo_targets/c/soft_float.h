/* What a compiler calls on a core with no floating-point unit, from the generated code's own routines.
 *
 * Only the images that export links use it. Firmware gets these functions from its own compiler's library.
 */
#include <stdint.h>

#include "arithmetic.h"

#define ALIAS(name, original) __typeof__(original) name __attribute__((alias(#original)));
ALIAS(__addsf3, et_add)
ALIAS(__subsf3, et_subtract)
ALIAS(__mulsf3, et_multiply)
ALIAS(__divsf3, et_divide)
ALIAS(__floatsisf, et_from_integer)

float __floatunsisf(uint32_t n) { return et_rounded(0, n, 157); }

int32_t __fixsfsi(float x) {
    const uint32_t a = et_bits(x), exponent = a >> 23 & 255;
    const uint32_t magnitude = exponent < 127 || exponent > 158 ? 0 : (a << 8 | ET_SIGN) >> (158 - exponent);
    return (int32_t)(a & ET_SIGN ? -magnitude : magnitude);
}

int __unordsf2(float a, float b) { return et_is_missing(a) || et_is_missing(b); }

/* Each gives a number that compares with zero as a does with b. */
int __eqsf2(float a, float b) { return !et_any_equal(a, b); }
int __ltsf2(float a, float b) { return -et_any_less(a, b); }
int __lesf2(float a, float b) { return !et_any_less_equal(a, b); }
int __gtsf2(float a, float b) { return et_any_less(b, a); }
int __gesf2(float a, float b) { return et_any_less_equal(b, a) - 1; }
ALIAS(__nesf2, __eqsf2)

#ifdef __ARM_EABI__
ALIAS(__aeabi_fadd, et_add)
ALIAS(__aeabi_fsub, et_subtract)
ALIAS(__aeabi_fmul, et_multiply)
ALIAS(__aeabi_fdiv, et_divide)
ALIAS(__aeabi_i2f, et_from_integer)
ALIAS(__aeabi_ui2f, __floatunsisf)
ALIAS(__aeabi_f2iz, __fixsfsi)
ALIAS(__aeabi_fcmpun, __unordsf2)
ALIAS(__aeabi_fcmpeq, et_any_equal)
ALIAS(__aeabi_fcmplt, et_any_less)
ALIAS(__aeabi_fcmple, et_any_less_equal)
ALIAS(__aeabi_fcmpgt, __gtsf2)

int __aeabi_fcmpge(float a, float b) { return et_any_less_equal(b, a); }

/* Nor has a Cortex-M0+ any division. This returns the quotient, and above it the remainder. */
uint64_t __aeabi_uidivmod(uint32_t dividend, uint32_t divisor) {
    uint32_t quotient = 0;
    for (int bit = 31; bit >= 0; bit--)
        if (dividend >> bit >= divisor) dividend -= divisor << bit, quotient |= 1u << bit;
    return (uint64_t)dividend << 32 | quotient;
}
ALIAS(__aeabi_uidiv, __aeabi_uidivmod)
#endif
