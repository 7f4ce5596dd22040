/* Exact conversion between decimal text and float32, with the same results as the Python runtime.
 *
 * A reading that is one bit off can take another branch of a tree, so nearly right is not enough.
 */
#include <stdint.h>

#define MISSING __builtin_nanf("")

/* More than any float32, or any tie between two of them, has. */
enum { MAX_DIGITS = 200 };

/* The number 0.d1d2d3... x 10^point, without leading or trailing zeros. Zero has no digits. */
typedef struct {
    int count, point;
    unsigned char digits[MAX_DIGITS];
} decimal;

typedef union { double value; uint64_t bits; } double_bits;

static int is_digit(char character) { return character >= '0' && character <= '9'; }

static void trim(decimal *number) {
    while (number->count && !number->digits[number->count - 1]) number->count--;
}

/* Multiplies digits that are stored from the least significant up. */
static void multiply_add(decimal *number, uint32_t factor, uint32_t carry) {
    for (int i = 0; i < number->count || carry; i++) {
        if (i == number->count) number->digits[number->count++] = 0;
        carry += number->digits[i] * factor;
        number->digits[i] = (unsigned char)(carry % 10);
        carry /= 10;
    }
}

/* Every digit of a positive double, after moving it by `nudge` halves of the gap to its neighbour. */
static void expand(decimal *number, double value, int nudge) {
    uint64_t bits = (double_bits){value}.bits, one = (uint64_t)1 << 52;
    uint64_t mantissa = 2 * (bits % one + one) + (uint64_t)nudge;
    int exponent = (int)(bits >> 52) - 1076;
    for (; mantissa % 2 == 0; mantissa /= 2) exponent++;

    number->count = 0;
    for (int shift = 48; shift >= 0; shift -= 16)
        multiply_add(number, 1 << 16, (uint16_t)(mantissa >> shift));
    /* Halving is multiplying by five and moving the point. */
    for (int left = exponent < 0 ? -exponent : exponent; left;) {
        uint32_t factor = 1;
        for (; left && factor < 50000000; left--) factor *= exponent < 0 ? 5 : 2;
        multiply_add(number, factor, 0);
    }
    number->point = number->count + (exponent < 0 ? exponent : 0);
    for (int low = 0, high = number->count - 1; low < high; low++, high--) {
        unsigned char digit = number->digits[low];
        number->digits[low] = number->digits[high];
        number->digits[high] = digit;
    }
    trim(number);
}

/* The sign of a - b, where neither is zero. */
static int compare(const decimal *a, const decimal *b) {
    if (a->point != b->point) return a->point - b->point;
    for (int i = 0; i < a->count && i < b->count; i++)
        if (a->digits[i] != b->digits[i]) return a->digits[i] - b->digits[i];
    return a->count - b->count;
}

/* Rounds to a double and then to a float32, as Python does. What float32 cannot hold is missing. */
static float to_float(const decimal *number) {
    if (!number->count || number->point < -50) return 0;
    static const decimal largest = {8, 39, {3, 4, 0, 2, 8, 2, 3, 5}};
    if (compare(number, &largest) > 0) return MISSING;

    int used = number->count < 19 ? number->count : 19, shift = number->point - used;
    double near = 0, scale = 1;
    for (int i = 0; i < used; i++) near = near * 10 + number->digits[i];
    for (int i = shift < 0 ? -shift : shift; i; i--) scale *= 10;
    near = shift < 0 ? near / scale : near * scale;

    /* `near` has been through fewer than a hundred roundings, so the number is between these two. */
    float below = (float)(near * (1 - 0x1p-45)), above = (float)(near * (1 + 0x1p-45));
    if (below == above) return below;

    double tie = ((double)below + above) / 2;
    decimal edge;
    expand(&edge, tie, -1);
    if (compare(number, &edge) < 0) return below;
    expand(&edge, tie, 1);
    return compare(number, &edge) > 0 ? above : (float)tie;
}

/* Returns whether the whole of `text` is a number, such as -12.5 or 1e-3. */
static int parse_number(const char *text, float *value) {
    decimal number;
    int negative = *text == '-', seen = 0, fraction = 0;
    number.count = number.point = 0;
    text += negative || *text == '+';
    for (; is_digit(*text) || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = 1;
            continue;
        }
        seen = 1;
        if (*text == '0' && !number.count) {
            number.point -= fraction;
            continue;
        }
        number.point += !fraction;
        if (number.count < MAX_DIGITS) number.digits[number.count++] = (unsigned char)(*text - '0');
        else if (*text != '0') number.digits[MAX_DIGITS - 1] |= 1;
    }
    if (*text == 'e' || *text == 'E') {
        int downward = *++text == '-', exponent = 0;
        text += downward || *text == '+';
        if (!is_digit(*text)) return 0;
        for (; is_digit(*text); text++)
            if (exponent < 100000000) exponent = exponent * 10 + (*text - '0');
        number.point += downward ? -exponent : exponent;
    }
    trim(&number);
    *value = negative ? -to_float(&number) : to_float(&number);
    return seen && !*text;
}

/* Keeps `digits` significant digits. A tie goes to the even one. */
static void round_to(decimal *rounded, const decimal *exact, int digits) {
    rounded->count = exact->count < digits ? exact->count : digits;
    rounded->point = exact->point;
    for (int i = 0; i < rounded->count; i++) rounded->digits[i] = exact->digits[i];
    if (exact->count <= digits) return;

    int next = exact->digits[digits];
    if (next > 5 || (next == 5 && (exact->count > digits + 1 || exact->digits[digits - 1] % 2))) {
        while (rounded->count && rounded->digits[rounded->count - 1] == 9) rounded->count--;
        if (!rounded->count) {
            rounded->digits[rounded->count++] = 0;
            rounded->point++;
        }
        rounded->digits[rounded->count - 1]++;
    }
    trim(rounded);
}

/* Writes at most 16 characters, as "%.7g" does, or "%.8g" or "%.9g" where the value needs them to read back.
 * NaN is no text at all. Returns the end of the text. */
static char *format_number(char *text, float value) {
    if (value != value) return text;
    if (__builtin_signbit(value)) *text++ = '-';
    value = __builtin_fabsf(value);
    if (value == 0 || value == __builtin_inff()) {
        for (const char *word = value == 0 ? "0" : "inf"; *word;) *text++ = *word++;
        return text;
    }

    decimal exact, shown;
    int digits = 6;
    expand(&exact, value, 0);
    do round_to(&shown, &exact, ++digits);
    while (digits < 9 && to_float(&shown) != value);

    int exponent = shown.point - 1, scientific = exponent < -4 || exponent >= digits;
    int point = scientific ? 1 : shown.point;
    for (int i = point > 0 ? 0 : point - 1; i < shown.count || i < point; i++) {
        if (i == point) *text++ = '.';
        *text++ = (char)('0' + (i >= 0 && i < shown.count ? shown.digits[i] : 0));
    }
    if (scientific) {
        *text++ = 'e';
        *text++ = exponent < 0 ? '-' : '+';
        exponent = exponent < 0 ? -exponent : exponent;
        *text++ = (char)('0' + exponent / 10);
        *text++ = (char)('0' + exponent % 10);
    }
    return text;
}
