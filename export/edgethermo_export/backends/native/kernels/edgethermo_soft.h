/* IEEE 754 single precision in integers, rounding to nearest with ties to even. */

#if ET_SOFT_FLOAT

/* With no floating-point unit the code does its own arithmetic. A ROM's, such as the RP2040's, may lose NaN. */

#define ET_NAN_BITS 0x7fc00000u
#define ET_LEADING 0x00800000u

/* Its value is digits * 2^(exponent - 150). */
typedef struct {
    uint32_t digits;
    int exponent;
} et_unpacked;

/* For a magnitude that is finite and not zero. The digits' highest bit is ET_LEADING. */
ET_INLINE et_unpacked et_unpack(uint32_t magnitude)
{
    et_unpacked x = {(magnitude & (ET_LEADING - 1)) | ET_LEADING, (int)(magnitude >> 23)};
    if (x.exponent == 0)
        for (x = (et_unpacked){magnitude, 1}; x.digits < ET_LEADING; x.exponent--)
            x.digits <<= 1;
    return x;
}

/* Hidden, or the compiler would swap the shifts for masks that a Cortex-M0+ has to load. */
ET_INLINE uint32_t et_left(uint32_t x, int by) { return (uint32_t)et_hidden(x << by); }

/* For a normal number. */
ET_INLINE uint32_t et_digits(uint32_t x) { return (et_left(x, 9) >> 9) + ET_LEADING; }

/* The lowest bit remembers whether anything was lost. */
ET_INLINE uint32_t et_shifted_down(uint32_t digits, int by)
{
    return by > 31 ? digits != 0 : digits >> by | (digits >> by << by != digits);
}

/* The float nearest to digits * 2^(exponent - 157). */
ET_ONCE float et_rounded(uint32_t sign, uint32_t digits, int exponent)
{
    if (digits == 0)
        return 0.0f;
    if (digits >> 31) {
        digits = et_shifted_down(digits, 1);
        exponent++;
    }
    for (; !(digits >> 25); exponent -= 6)
        digits <<= 6;
    for (; !(digits >> 30); exponent--)
        digits <<= 1;
    if (exponent > 254)
        return et_from_bits(sign | ET_INFINITE_BITS);
    if (exponent < 1) {
        digits = et_shifted_down(digits, 1 - exponent);
        exponent = 1;
    }
    return et_from_bits(sign + ((uint32_t)(exponent - 1) << 23) + ((digits + 63 + (digits >> 7 & 1)) >> 7));
}

ET_ONCE float et_any_sum(uint32_t a, uint32_t b)
{
    const uint32_t large = a << 1 < b << 1 ? b : a, small = a ^ b ^ large;
    if (large << 1 >= ET_INFINITE_BITS << 1)
        return et_from_bits((a ^ b) == ET_SIGN ? ET_NAN_BITS : large);
    if (small << 1 == 0)
        return et_from_bits(large << 1 != 0 ? large : a & b);
    const et_unpacked x = et_unpack(large & ~ET_SIGN), y = et_unpack(small & ~ET_SIGN);
    const uint32_t aligned = et_shifted_down(y.digits << 7, x.exponent - y.exponent);
    return et_rounded(large & ET_SIGN, (x.digits << 7) + ((a ^ b) >> 31 ? 0u - aligned : aligned), x.exponent);
}

ET_ONCE float et_any_product(uint32_t a, uint32_t b)
{
    const uint32_t sign = (a ^ b) & ET_SIGN;
    a &= ~ET_SIGN;
    b &= ~ET_SIGN;
    if (a >= ET_INFINITE_BITS || b >= ET_INFINITE_BITS)
        return a > ET_INFINITE_BITS || b > ET_INFINITE_BITS || !a || !b ? ET_NAN : et_from_bits(sign | ET_INFINITE_BITS);
    if (!a || !b)
        return et_from_bits(sign);
    const et_unpacked x = et_unpack(a), y = et_unpack(b);
    /* In pieces, since a Cortex-M0+ has no long multiplication. */
    const uint32_t x_low = x.digits & 0xffff, y_low = y.digits & 0xffff, low = x_low * y_low;
    const uint32_t high = (x.digits >> 16) * y.digits + x_low * (y.digits >> 16) + (low >> 16);
    return et_rounded(sign, high | (low << 16 != 0), x.exponent + y.exponent - 127);
}

#if ET_SMALLEST

ET_INLINE float et_add(float x, float y) { return et_any_sum(et_bits(x), et_bits(y)); }
ET_INLINE float et_multiply(float x, float y) { return et_any_product(et_bits(x), et_bits(y)); }

#else

/* Rounds a float's bits, given the bits that follow them. */
ET_INLINE float et_nearest(uint32_t bits, uint32_t rest)
{
    if (rest >> 31)
        bits = et_left(rest, 1) ? bits + 1 : (bits + 1) >> 1 << 1;
    return et_from_bits(bits);
}

/* Everyday numbers take a shorter way. It adds to the larger one's bits, and mends a sum whose exponent moved. */
ET_ONCE float et_add(float x, float y)
{
    uint32_t a = et_bits(x), b = et_bits(y);
    if (et_left(a, 1) < et_left(b, 1)) {
        const uint32_t larger = et_left(b, 0);
        b = a;
        a = larger;
    }
    const uint32_t exponent = et_left(a, 1) >> 24, lower = et_left(b, 1) >> 24, apart = exponent - lower;
    if (exponent > 253)
        return et_left(a, 9) && exponent == 255 ? et_from_bits(a) : et_any_sum(a, b);
    if (lower < 25)
        return et_left(b, 1) ? et_any_sum(a, b) : et_from_bits(et_left(a, 1) ? a : a & b);
    if (apart > 25)
        return et_from_bits(a);
    const uint32_t digits = et_digits(b), part = digits >> apart, head = a >> 23;
    uint32_t rest = digits << 1 << (31 - apart), place = head - 2;
    if (!((a ^ b) >> 31)) {
        a += part;
        if (a >> 23 == head)
            return et_nearest(a, rest);
        a -= (head - 1) << 23;
        return et_nearest((head << 23) + (a >> 1), a << 31 | rest >> 1);
    }
    a -= part + (rest != 0);
    rest = 0u - rest;
    if (a >> 23 == head)
        return et_nearest(a, rest);
    a = (a - ((head - 1) << 23)) << 1 | rest >> 31;
    if (a >> 23)
        return et_nearest((place << 23) + a, rest << 1);
    /* So many digits cancel only between neighbours, whose difference is exact. */
    if (!a)
        return 0.0f;
    for (; !(a >> 20); place -= 4)
        a <<= 4;
    for (; !(a >> 23); place--)
        a <<= 1;
    return et_from_bits((place << 23) + a);
}

ET_ONCE float et_multiply(float left, float right)
{
    const uint32_t a = et_bits(left), b = et_bits(right);
    const uint32_t first = (et_left(a, 1) >> 24) - 65, second = (et_left(b, 1) >> 24) - 65;
    if (first > 124)
        return !et_left(a, 1) && second <= 124 ? et_from_bits((a ^ b) & ET_SIGN) : et_any_product(a, b);
    if (second > 124)
        return !et_left(b, 1) ? et_from_bits((a ^ b) & ET_SIGN) : et_any_product(a, b);
    const uint32_t head = et_left((et_left((a ^ b) >> 31, 0) << 8) + first + second + 2, 23);
    const uint32_t x = et_digits(a), y = et_digits(b), low = x * y;
    /* The top 24 bits of 48. Without x's lowest byte they fall short by under 256, which `low` tells. */
    uint32_t high = ((x >> 8) * (y >> 8) + ((x >> 8) * (y & 255) >> 8)) >> 8;
    high += ((low >> 24) - high) & 255;
    if (high >> 23)
        return et_nearest(head + ET_LEADING + high, low << 8);
    return et_nearest(head + 2 * high + (et_left(low, 8) >> 31), low << 9);
}

#endif

ET_ONCE float et_subtract(float x, float y) { return et_add(x, et_from_bits(et_bits(y) ^ ET_SIGN)); }

ET_ONCE float et_divide(float above, float below)
{
    const uint32_t sign = (et_bits(above) ^ et_bits(below)) & ET_SIGN;
    const uint32_t a = et_bits(above) & ~ET_SIGN, b = et_bits(below) & ~ET_SIGN;
    if (a > ET_INFINITE_BITS || b > ET_INFINITE_BITS || (a == b && (!a || a == ET_INFINITE_BITS)))
        return ET_NAN;
    if (a == ET_INFINITE_BITS || !b)
        return et_from_bits(sign | ET_INFINITE_BITS);
    if (b == ET_INFINITE_BITS || !a)
        return et_from_bits(sign);
    const et_unpacked x = et_unpack(a), y = et_unpack(b);
    /* Newton's steps give 2^39 / y from below, to 12 bits. That serves a long division by 9 bits at a time. */
    const uint32_t top = (y.digits >> 8) + 1;
    uint32_t inverse = 95492 - top, rest = x.digits, quotient = 0;
    for (int step = 0; step < 2; step++)
        inverse = inverse * ((0u - inverse * top) >> 16) >> 15;
    for (int step = 0; step < 3; step++) {
        const uint32_t digit = (rest >> 9) * inverse >> 21;
        rest = (rest << 9) - digit * y.digits;
        quotient = (quotient << 9) + digit;
    }
    if (rest >= y.digits) {
        rest -= y.digits;
        quotient++;
    }
    return et_rounded(sign, quotient << 3 | (rest != 0), x.exponent - y.exponent + 127);
}

/* n * 2^-point. */
ET_INLINE float et_from_fixed(int32_t n, int point)
{
    return et_rounded((uint32_t)n & ET_SIGN, n < 0 ? 0u - (uint32_t)n : (uint32_t)n, 157 - point);
}

ET_ONCE float et_from_integer(int32_t n) { return et_from_fixed(n, 0); }

/* Whether x < y, or with `or_equal` x <= y. */
ET_INLINE int et_bits_ordered(uint32_t x, uint32_t y, uint32_t or_equal)
{
    if (!((x | y) >> 31))
        return x < y + or_equal && y <= ET_INFINITE_BITS;
    if (!(x >> 31))
        return or_equal && (x | y << 1) == 0;
    if (x << 1 > ET_INFINITE_BITS << 1)
        return 0;
    return y >> 31 ? y < x + or_equal : y <= ET_INFINITE_BITS && (x << 1 | y | or_equal) != 0;
}

ET_ONCE int et_any_less(float a, float b) { return et_bits_ordered(et_bits(a), et_bits(b), 0); }
ET_ONCE int et_any_less_equal(float a, float b) { return et_bits_ordered(et_bits(a), et_bits(b), 1); }

ET_ONCE int et_any_equal(float a, float b)
{
    return et_bits(a) == et_bits(b) ? !et_is_missing(a) : (et_bits(a) | et_bits(b)) << 1 == 0;
}

ET_ONCE float et_floor(float x)
{
    const uint32_t bits = et_bits(x), exponent = bits << 1 >> 24;
    if (exponent < 127)
        return bits > ET_SIGN ? -1.0f : et_from_bits(bits & ET_SIGN);
    const uint32_t fraction = exponent < 150 ? (ET_LEADING - 1) >> (exponent - 127) : 0;
    return et_from_bits((bits + (bits >> 31) * fraction) & ~fraction);
}

/* Digit by digit. */
ET_ONCE float et_sqrt(float value)
{
    const uint32_t bits = et_bits(value);
    if (bits << 1 == 0 || bits >= ET_INFINITE_BITS)
        return bits > ET_SIGN ? ET_NAN : value;
    const et_unpacked x = et_unpack(bits);
    const int exponent = x.exponent + 127;
    uint32_t rest = x.digits << (1 + exponent % 2), twice = 0;
    ET_ROLLED
    for (uint32_t bit = 1u << 24; bit; bit >>= 1) {
        if (rest >= twice + bit) {
            rest -= twice + bit;
            twice += 2 * bit;
        }
        rest <<= 1;
    }
    return et_rounded(0, twice << 5 | (rest != 0), exponent / 2);
}

/* ln(1 + 2^-k) * 2^32 for k from 1. A product with such a factor is a shift and a sum. */
static const uint32_t et_logarithms[12] = {
    1741459379u, 958394255u, 505874286u, 260380768u, 132163268u, 66589974u,
    33424039u, 16744533u, 8380427u, 4192257u, 2096640u, 1048448u
};

ET_ONCE float et_exp(float x)
{
    const uint32_t bits = et_bits(x), exponent = bits << 1 >> 24;
    if (exponent > 133)
        return et_is_missing(x) ? x : bits >> 31 ? 0.0f : ET_INFINITY;
    /* |x| * 2^25 = n ln 2 + r. The first n is at most one short. */
    const uint32_t size = exponent < 102 ? 0 : (bits << 8 | ET_SIGN) >> (133 - exponent), ln2 = 23258160;
    uint32_t n = (size >> 16) * 47274 >> 24, rest = size - n * ln2, power = 1u << 30;
    if (rest >= ln2) {
        rest -= ln2;
        n++;
    }
    rest = (bits >> 31 ? ln2 - rest : rest) << 7;
    ET_FOR(k, 12) {
        if (rest >= et_logarithms[k]) {
            rest -= et_logarithms[k];
            power += power >> (k + 1);
        }
    }
    return et_rounded(0, power + ((power >> 16) * (rest >> 4) >> 12), bits >> 31 ? 126 - (int)n : 127 + (int)n);
}

/* The digits are multiplied up to just below 1, where the logarithm is the distance left. */
ET_ONCE float et_log(float value)
{
    const uint32_t bits = et_bits(value);
    if (bits << 1 == 0 || bits >= ET_INFINITE_BITS)
        return bits << 1 == 0 ? -ET_INFINITY : bits >> 31 ? ET_NAN : value;
    const et_unpacked x = et_unpack(bits);
    uint32_t product = x.digits << 8, sum = 0;
    ET_FOR(k, 12) {
        if (product + (product >> (k + 1)) > product) {
            product += product >> (k + 1);
            sum += et_logarithms[k];
        }
    }
    return et_from_fixed((x.exponent - 126) * 11629080 - (int32_t)((sum - product + 128) >> 8), 24);
}

#endif
