/* IEEE 754 single precision for cores with no floating-point unit, rounding to nearest with ties to even.
 *
 * Only the images that export links use it. Firmware gets these functions from its own compiler's library.
 * Floats travel as their bits, as they do in such a core's registers.
 */
#include <stdint.h>

#define SIGN 0x80000000u
#define INFINITE 0x7f800000u
#define NOT_A_NUMBER 0x7fc00000u
#define LEADING 0x00800000u
#define SELDOM static __attribute__((noinline, cold))
#define INLINE static inline __attribute__((always_inline))

/* Hides a value from the compiler, which would swap these shifts for masks that a Cortex-M0+ has to load. */
#define OPAQUE(value) __extension__({ uint32_t hidden = (value); __asm__ volatile("" : "+r"(hidden)); hidden; })

/* Its value is digits * 2^(exponent - 150). */
typedef struct {
    uint32_t digits;
    int exponent;
} unpacked;

/* For a magnitude that is finite and not zero. The digits' highest bit is LEADING. */
INLINE unpacked unpack(uint32_t magnitude) {
    unpacked x = {(magnitude & (LEADING - 1)) | LEADING, (int)(magnitude >> 23)};
    if (x.exponent == 0)
        for (x = (unpacked){magnitude, 1}; x.digits < LEADING; x.exponent--) x.digits <<= 1;
    return x;
}

/* For a normal number. */
INLINE uint32_t digits_of(uint32_t x) { return (OPAQUE(x << 9) >> 9) + LEADING; }

/* The lowest bit remembers whether anything was lost. */
INLINE uint32_t shifted_down(uint32_t digits, int by) {
    return by > 31 ? digits != 0 : digits >> by | (digits >> by << by != digits);
}

/* The float nearest to digits * 2^(exponent - 157), for digits that are not zero. */
INLINE uint32_t rounded(uint32_t sign, uint32_t digits, int exponent) {
    if (digits >> 31) digits = shifted_down(digits, 1), exponent++;
    for (; !(digits >> 23); exponent -= 8) digits <<= 8;
    if (!(digits >> 27)) digits <<= 4, exponent -= 4;
    for (; !(digits >> 30); exponent--) digits <<= 1;
    if (exponent > 254) return sign | INFINITE;
    if (exponent < 1) digits = shifted_down(digits, 1 - exponent), exponent = 1;
    return sign + ((uint32_t)(exponent - 1) << 23) + ((digits + 63 + (digits >> 7 & 1)) >> 7);
}

/* Any sum. Those of everyday numbers take the shorter way below. */
SELDOM uint32_t any_sum(uint32_t a, uint32_t b) {
    const uint32_t large = a << 1 < b << 1 ? b : a, small = a ^ b ^ large;
    if (large << 1 >= INFINITE << 1) return (a ^ b) == SIGN ? NOT_A_NUMBER : large;
    if (small << 1 == 0) return large << 1 ? large : a & b;
    const unpacked x = unpack(large & ~SIGN), y = unpack(small & ~SIGN);
    const uint32_t aligned = shifted_down(y.digits << 7, x.exponent - y.exponent);
    const uint32_t sum = (a ^ b) & SIGN ? (x.digits << 7) - aligned : (x.digits << 7) + aligned;
    return sum ? rounded(large & SIGN, sum, x.exponent) : 0;
}

/* Rounds a float's bits, given the bits that follow them. */
INLINE uint32_t nearest(uint32_t bits, uint32_t rest) {
    if ((int32_t)rest >= 0) return bits;
    return OPAQUE(rest << 1) ? bits + 1 : (bits + 1) >> 1 << 1;
}

/* Adds to the larger one's bits where they lie, and mends the sum if its exponent moved. */
INLINE uint32_t sum_of(uint32_t a, uint32_t b) {
    if (OPAQUE(a << 1) < OPAQUE(b << 1)) {
        const uint32_t larger = OPAQUE(b);
        b = a, a = larger;
    }
    const uint32_t exponent = OPAQUE(a << 1) >> 24, lower = OPAQUE(b << 1) >> 24, apart = exponent - lower;
    if (exponent > 253) return OPAQUE(a << 9) && exponent == 255 ? a : any_sum(a, b);
    if (lower < 25) return OPAQUE(b << 1) ? any_sum(a, b) : OPAQUE(a << 1) ? a : a & b;
    if (apart > 25) return a;
    const uint32_t digits = digits_of(b), part = digits >> apart, head = a >> 23;
    uint32_t rest = digits << 1 << (31 - apart);
    if ((int32_t)(a ^ b) >= 0) {
        a += part;
        if (a >> 23 == head) return nearest(a, rest);
        a -= (head - 1) << 23;
        return nearest((head << 23) + (a >> 1), a << 31 | rest >> 1);
    }
    a -= part + (rest != 0), rest = -rest;
    if (a >> 23 == head) return nearest(a, rest);
    uint32_t place = head - 2;
    a = (a - ((head - 1) << 23)) << 1 | rest >> 31;
    if (a >> 23) return nearest((place << 23) + a, rest << 1);
    /* So many digits cancel only between neighbours, whose difference is exact. */
    if (!a) return 0;
    while (!(a >> 20)) a <<= 4, place -= 4;
    while (!(a >> 23)) a <<= 1, place--;
    return (place << 23) + a;
}

uint32_t __addsf3(uint32_t a, uint32_t b) { return sum_of(a, b); }
uint32_t __subsf3(uint32_t a, uint32_t b) { return sum_of(a, b ^ SIGN); }

SELDOM uint32_t any_product(uint32_t a, uint32_t b) {
    const uint32_t sign = (a ^ b) & SIGN;
    a &= ~SIGN, b &= ~SIGN;
    if (a >= INFINITE || b >= INFINITE)
        return a > INFINITE || b > INFINITE || !a || !b ? NOT_A_NUMBER : sign | INFINITE;
    if (!a || !b) return sign;
    const unpacked x = unpack(a), y = unpack(b);
    /* In pieces, since a Cortex-M0+ has no long multiplication. */
    const uint32_t x_low = x.digits & 0xffff, y_low = y.digits & 0xffff, low = x_low * y_low;
    const uint32_t high = (x.digits >> 16) * y.digits + x_low * (y.digits >> 16) + (low >> 16);
    return rounded(sign, high | (low << 16 != 0), x.exponent + y.exponent - 127);
}

uint32_t __mulsf3(uint32_t a, uint32_t b) {
    const uint32_t first = (OPAQUE(a << 1) >> 24) - 65, second = (OPAQUE(b << 1) >> 24) - 65;
    if (first > 124) return !OPAQUE(a << 1) && second <= 124 ? (a ^ b) & SIGN : any_product(a, b);
    if (second > 124) return !OPAQUE(b << 1) ? (a ^ b) & SIGN : any_product(a, b);
    const uint32_t head = OPAQUE(((OPAQUE((a ^ b) >> 31) << 8) + first + second + 2) << 23);
    const uint32_t x = digits_of(a), y = digits_of(b), low = x * y;
    /* The top 24 bits of 48. Without x's lowest byte they fall short by under 256, which `low` tells. */
    uint32_t high = ((x >> 8) * (y >> 8) + ((x >> 8) * (y & 255) >> 8)) >> 8;
    high += ((low >> 24) - high) & 255;
    if (high >> 23) return nearest(head + LEADING + high, low << 8);
    return nearest(head + 2 * high + (OPAQUE(low << 8) >> 31), low << 9);
}

uint32_t __divsf3(uint32_t a, uint32_t b) {
    const uint32_t sign = (a ^ b) & SIGN;
    a &= ~SIGN, b &= ~SIGN;
    if (a > INFINITE || b > INFINITE || (a == b && (!a || a == INFINITE))) return NOT_A_NUMBER;
    if (a == INFINITE || !b) return sign | INFINITE;
    if (b == INFINITE || !a) return sign;
    const unpacked x = unpack(a), y = unpack(b);
    /* Newton's steps give 2^39 / y from below, to 12 bits. That serves a long division by 9 bits at a time. */
    const uint32_t top = (y.digits >> 8) + 1;
    uint32_t inverse = 95492 - top, rest = x.digits, quotient = 0;
    for (int step = 0; step < 2; step++) inverse = inverse * (-(inverse * top) >> 16) >> 15;
    for (int step = 0; step < 3; step++) {
        const uint32_t digit = (rest >> 9) * inverse >> 21;
        rest = (rest << 9) - digit * y.digits, quotient = (quotient << 9) + digit;
    }
    if (rest >= y.digits) rest -= y.digits, quotient++;
    return rounded(sign, quotient << 3 | (rest != 0), x.exponent - y.exponent + 127);
}

uint32_t __floatunsisf(uint32_t n) { return n ? rounded(0, n, 157) : 0; }
uint32_t __floatsisf(int32_t n) { return n < 0 ? SIGN | __floatunsisf(-(uint32_t)n) : __floatunsisf((uint32_t)n); }

int32_t __fixsfsi(uint32_t a) {
    const int exponent = (int)(a >> 23 & 255);
    const uint32_t magnitude = exponent < 127 || exponent > 158 ? 0 : (a << 8 | SIGN) >> (158 - exponent);
    return (int32_t)(a & SIGN ? -magnitude : magnitude);
}

INLINE int unordered(uint32_t a, uint32_t b) { return a << 1 > INFINITE << 1 || b << 1 > INFINITE << 1; }
INLINE int32_t ordinal(uint32_t a) { return a & SIGN ? (int32_t)(SIGN - a) : (int32_t)a; }

int __unordsf2(uint32_t a, uint32_t b) { return unordered(a, b); }

/* Each gives a number that compares with zero as a does with b. */
int __lesf2(uint32_t a, uint32_t b) { return unordered(a, b) || ordinal(a) > ordinal(b) ? 1 : -(ordinal(a) < ordinal(b)); }
int __gesf2(uint32_t a, uint32_t b) { return unordered(a, b) || ordinal(a) < ordinal(b) ? -1 : ordinal(a) > ordinal(b); }

#define ALIAS(name, original) __typeof__(original) name __attribute__((alias(#original)));
ALIAS(__ltsf2, __lesf2)
ALIAS(__eqsf2, __lesf2)
ALIAS(__nesf2, __lesf2)
ALIAS(__gtsf2, __gesf2)

#ifdef __ARM_EABI__
ALIAS(__aeabi_fadd, __addsf3)
ALIAS(__aeabi_fsub, __subsf3)
ALIAS(__aeabi_fmul, __mulsf3)
ALIAS(__aeabi_fdiv, __divsf3)
ALIAS(__aeabi_i2f, __floatsisf)
ALIAS(__aeabi_ui2f, __floatunsisf)
ALIAS(__aeabi_f2iz, __fixsfsi)
ALIAS(__aeabi_fcmpun, __unordsf2)

int __aeabi_fcmpeq(uint32_t a, uint32_t b) { return ordinal(a) == ordinal(b) && !unordered(a, b); }
int __aeabi_fcmplt(uint32_t a, uint32_t b) { return ordinal(a) < ordinal(b) && !unordered(a, b); }
int __aeabi_fcmple(uint32_t a, uint32_t b) { return ordinal(a) <= ordinal(b) && !unordered(a, b); }
int __aeabi_fcmpgt(uint32_t a, uint32_t b) { return ordinal(a) > ordinal(b) && !unordered(a, b); }
int __aeabi_fcmpge(uint32_t a, uint32_t b) { return ordinal(a) >= ordinal(b) && !unordered(a, b); }

/* Nor has a Cortex-M0+ any division. This returns the quotient, and above it the remainder. */
uint64_t __aeabi_uidivmod(uint32_t dividend, uint32_t divisor) {
    uint32_t quotient = 0;
    for (int bit = 31; bit >= 0; bit--)
        if (dividend >> bit >= divisor) dividend -= divisor << bit, quotient |= 1u << bit;
    return (uint64_t)dividend << 32 | quotient;
}
ALIAS(__aeabi_uidiv, __aeabi_uidivmod)
#endif
