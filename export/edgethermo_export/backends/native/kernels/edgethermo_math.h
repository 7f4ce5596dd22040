/* Scalar arithmetic without libm. Nothing here branches, so loops over it vectorise. */

ET_INLINE float et_select(int truth, float then, float otherwise) { return truth ? then : otherwise; }
#define et_not(truth) ((truth) ^ 1)

#ifdef __GNUC__
#define et_abs __builtin_fabsf
#else
ET_INLINE float et_abs(float x) { return et_from_bits(et_bits(x) & ~ET_SIGN); }
#endif

#if !ET_SOFT_FLOAT
ET_INLINE float et_add(float a, float b) { return a + b; }
ET_INLINE float et_subtract(float a, float b) { return a - b; }
ET_INLINE float et_multiply(float a, float b) { return a * b; }
ET_INLINE float et_divide(float a, float b) { return a / b; }
#define et_from_integer(n) ((float)(n))
#define et_any_equal(a, b) ((a) == (b))
#endif

#if ET_LANES == 1 && defined(__GNUC__)
/* Two numbers are equal when their bits are, but for the zeros. */
ET_INLINE int et_equal(float a, float b)
{
    const uint32_t x = et_bits(a), y = et_bits(b);
    if (__builtin_constant_p(y) && !et_is_missing(b))
        return y << 1 != 0 ? x == y : x << 1 == 0;
    return et_any_equal(a, b);
}
#else
#define et_equal et_any_equal
#endif

#if ET_SOFT_FLOAT && defined(__GNUC__)
/* With no floating-point unit a comparison is a call. One with a constant is a test of the bits' range. */
ET_INLINE int et_above(uint32_t x, uint32_t level, uint32_t or_equal)
{
    const uint32_t size = level & ~ET_SIGN, least = size + 1 - or_equal;
    if (size > ET_INFINITE_BITS)
        return 0;
    if (size == 0 ? or_equal : level >> 31)
        return x <= ET_INFINITE_BITS || (x ^ ET_SIGN) < size + or_equal;
    return x - least < ET_INFINITE_BITS + 1 - least;
}

ET_INLINE int et_ordered(float a, float b, uint32_t or_equal)
{
    const uint32_t x = et_bits(a), y = et_bits(b);
    if (__builtin_constant_p(x))
        return et_above(y, x, or_equal);
    if (__builtin_constant_p(y))
        return et_above(x ^ ET_SIGN, y ^ ET_SIGN, or_equal);
    return or_equal ? et_any_less_equal(a, b) : et_any_less(a, b);
}

#define et_is_nan et_is_missing
#define et_less(a, b) et_ordered(a, b, 0)
#define et_less_equal(a, b) et_ordered(a, b, 1)
#elif ET_SOFT_FLOAT
#define et_is_nan et_is_missing
#define et_less et_any_less
#define et_less_equal et_any_less_equal
#else
ET_INLINE int et_is_nan(float x) { return x != x; }
#define et_less(a, b) ((a) < (b))
#define et_less_equal(a, b) ((a) <= (b))
#endif

/* Whether x equals one of the choices, which are bits in order, with no negative zero. */
ET_ONCE int et_one_of(float x, const uint32_t *choices, size_t count)
{
    const uint32_t bits = et_bits(x) == ET_SIGN ? 0 : et_bits(x);
    for (size_t half; (half = count / 2) > 0; count -= half)
        if (choices[half] <= bits)
            choices += half;
    return *choices == bits && !et_is_missing(x);
}

/* These pass on a NaN in x alone. */
ET_INLINE float et_at_least(float x, float low) { return et_less(x, low) ? low : x; }
ET_INLINE float et_at_most(float x, float high) { return et_less(high, x) ? high : x; }

/* These give NaN if either operand is NaN. */
ET_INLINE float et_max(float a, float b) { return et_is_nan(b) ? b : et_at_least(a, b); }
ET_INLINE float et_min(float a, float b) { return et_is_nan(b) ? b : et_at_most(a, b); }
ET_INLINE float et_max_by(float x, float edge, float low) { return et_less_equal(x, edge) ? low : x; }
ET_INLINE float et_min_by(float x, float edge, float high) { return et_less_equal(edge, x) ? high : x; }
ET_INLINE float et_clamp(float x, float low, float high) { return et_at_most(et_at_least(x, low), high); }

ET_ONCE void et_fill(float *to, float value, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] = value;
}

/* Moves `count` floats back by `distance`, to the start of `values`. */
ET_INLINE void et_slide(float *values, int distance, int count)
{
    const float *from = values + distance;
#if defined(__GNUC__) && defined(__thumb2__) && !defined(__ARM_NEON) && defined(__OPTIMIZE__)
    /* Compilers move them one by one, which takes four times the instructions. */
    for (int dozens = count / 12; dozens > 0; dozens--)
        __asm__ volatile(".rept 2\n\tldmia %1!, {r0-r5}\n\tstmia %0!, {r0-r5}\n\t.endr"
                         : "+r"(values), "+r"(from) : : "r0", "r1", "r2", "r3", "r4", "r5", "memory");
    count %= 12;
#endif
    for (int i = 0; i < count; i++)
        values[i] = from[i];
}

/* Adding this rounds anything below 2^22 to an integer, which lands in the sum's low bits. */
#define ET_ROUNDER 12582912.0f

#if !ET_SOFT_FLOAT

ET_INLINE float et_floor(float x)
{
#if ET_HAS_BUILTIN(__builtin_elementwise_floor) && (defined(__SSE4_1__) || defined(__aarch64__))
    return __builtin_elementwise_floor(x);
#else
    const int has_fraction = et_abs(x) < 8388608.0f;
    const float truncated = (float)(int32_t)(has_fraction ? x : 0.0f);
    return has_fraction ? truncated - (truncated > x ? 1.0f : 0.0f) : x;
#endif
}

ET_INLINE float et_sqrt(float x)
{
#if ET_HAS_BUILTIN(__builtin_elementwise_sqrt) && (defined(__SSE__) || defined(__ARM_FP) || defined(__riscv_flen))
    return __builtin_elementwise_sqrt(x);
#else
    /* Halving the exponent is within 6 %, and each of Newton's steps doubles the digits. */
    float root = et_from_bits((et_bits(x) >> 1) + 0x1fc00000u);
    for (int i = 0; i < 3; i++)
        root = 0.5f * (root + x / root);
    return x < 0 ? ET_NAN : x == 0 || x == ET_INFINITY ? x : root;
#endif
}

/* ln 2 in two parts. The first has so few bits that multiples of it are exact. */
#define ET_LN2_HIGH 0.693359375f
#define ET_LN2_LOW -2.12194440e-4f

/* e^x = 2^n e^r, with |r| <= ln 2 / 2 and e^r from its Taylor series. */
ET_INLINE float et_exp(float x)
{
    const float bounded = et_clamp(x, -87.0f, 89.0f);
    const float rounded = bounded * 1.44269504f + ET_ROUNDER;
    const float n = rounded - ET_ROUNDER;
    const float r = bounded - n * ET_LN2_HIGH - n * ET_LN2_LOW, r2 = r * r;
    const float tail = (1.0f / 24 + r * (1.0f / 120)) + r2 * (1.0f / 720 + r * (1.0f / 5040));
    const float series = 1 + (r + r2 * ((0.5f + r * (1.0f / 6)) + r2 * tail));
    /* 2^n itself may overflow where the result does not, so one factor of 2 comes apart. */
    const uint32_t apart = n > 0;
    const float power = et_from_bits((et_bits(rounded) + 127 - apart) << 23);
    return x < -87.0f ? 0.0f : (apart ? 2 * series : series) * power;
}

/* ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)), with x = 2^n m and m within a factor of sqrt 2 of 1. */
ET_INLINE float et_log(float x)
{
    const uint32_t root_half = 0x3f3504f3u, shifted = et_bits(x) + (0x3f800000u - root_half);
    const float n = (float)((int32_t)(shifted >> 23) - 127);
    const float m = et_from_bits((shifted & 0x7fffffu) + root_half);
    const float s = (m - 1) / (m + 1), s2 = s * s;
    const float series = 2 * s + s * s2 * ((2.0f / 3 + s2 * (2.0f / 5)) + s2 * s2 * (2.0f / 7 + s2 * (2.0f / 9)));
    const float result = n * ET_LN2_HIGH + (series + n * ET_LN2_LOW);
    return x == 0 ? -ET_INFINITY : x < 0 ? ET_NAN : x < ET_INFINITY ? result : x;
}

#define ET_REDUCED(x, n) ((x) - (n) * 1.5703125f - (n) * 4.8255920410156e-4f - (n) * 1.2675908465098e-6f)
#define ET_SINE(r, r2) ((r) + (r) * (r2) * (-1.0f / 6 + (r2) * (1.0f / 120 + (r2) * (-1.0f / 5040 + (r2) * (1.0f / 362880)))))
#define ET_COSINE(r2) (1.0f + (r2) * (-0.5f + (r2) * (1.0f / 24 + (r2) * (-1.0f / 720 + (r2) * (1.0f / 40320)))))

/* sin(x + quarters * pi / 2), from the Taylor series at the nearest multiple of pi / 2. For |x| < 10^5. */
ET_INLINE float et_wave(float x, uint32_t quarters)
{
    const float rounded = x * 0.636619772f + ET_ROUNDER, n = rounded - ET_ROUNDER;
    const float r = ET_REDUCED(x, n), r2 = r * r, sine = ET_SINE(r, r2), cosine = ET_COSINE(r2);
    const uint32_t quadrant = et_bits(rounded) + quarters;
    return et_from_bits(et_bits(quadrant & 1 ? cosine : sine) ^ (quadrant & 2) << 30);
}

#else

/* The same series, with only the one that is needed. */
ET_ONCE float et_wave(float x, uint32_t quarters)
{
    static const float right_angle[3] = {1.5703125f, 4.8255920410156e-4f, 1.2675908465098e-6f};
    static const float terms[2][5] = {
        {1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1}, {1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1}};
    const float rounded = et_add(et_multiply(x, 0.636619772f), ET_ROUNDER), n = et_subtract(rounded, ET_ROUNDER);
    const uint32_t quadrant = et_bits(rounded) + quarters;
    float sum = 0;
    ET_FOR(i, 3) x = et_subtract(x, et_multiply(n, right_angle[i]));
    const float square = et_multiply(x, x);
    ET_FOR(i, 5) sum = et_add(et_multiply(sum, square), terms[quadrant & 1][i]);
    return et_from_bits(et_bits(quadrant & 1 ? sum : et_multiply(sum, x)) ^ (quadrant & 2) << 30);
}

#endif

/* ln(1 + x). The ratio puts back what rounding the sum took away. */
ET_INLINE float et_log1p(float x)
{
    const float sum = 1 + x;
    return sum == 1 ? x : et_log(sum) * (x / (sum - 1));
}

ET_INLINE float et_pow(float x, float y)
{
    const float magnitude = et_equal(y, 0.0f) || et_equal(x, 1.0f) ? 1.0f : et_exp(et_multiply(y, et_log(et_abs(x))));
    if (ET_LANES == 1 && !et_less(x, 0.0f))
        return magnitude;
    const float half = et_multiply(0.5f, y);
    const float of_negative = !et_equal(et_floor(y), y) ? ET_NAN : et_equal(et_floor(half), half) ? magnitude : -magnitude;
    return et_less(x, 0.0f) ? of_negative : magnitude;
}

ET_INLINE float et_sin(float x) { return et_wave(x, 0); }
ET_INLINE float et_cos(float x) { return et_wave(x, 1); }

/* Abramowitz and Stegun's formula 7.1.26, which errs by under 2e-7. */
ET_INLINE float et_erf(float x)
{
    const float t = 1 / (1 + 0.3275911f * et_abs(x));
    const float series = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    const float magnitude = 1 - t * series * et_exp(-x * x);
    return x < 0 ? -magnitude : magnitude;
}

ET_INLINE float et_elu(float x, float alpha)
{
    const float below = alpha * (et_exp(x) - 1);
    return x < 0 ? below : x;
}
