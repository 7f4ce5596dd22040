/* Steps the model through made-up samples, and checks sums of its outputs over short stretches of ticks.
 *
 * Build this file with the same options as the model, since it also checks how they treat arithmetic.
 * Numbers are stored as the bits of their floats, so that no option can change them.
 */
#include <stddef.h>
#include <stdint.h>

#include "model.h"

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif

#define ET_TEST_MAGNITUDE 0x7fffffffu
#define ET_TEST_HUGE 0x71800000u /* 2^100, from where a sum could overflow */
#define ET_TEST_INFINITY 0x7f800000u
#define ET_TEST_NAN 0x7fc00000u

static float from_bits(uint32_t bits) {
    union { uint32_t bits; float value; } word;
    word.bits = bits;
    return word.value;
}

static uint32_t to_bits(float value) {
    union { uint32_t bits; float value; } word;
    word.value = value;
    return word.bits;
}

#include "selftest_tables.h"

/* One bit can send a tree down another branch, but seldom in so short a test. So look for the causes. */
static size_t arithmetic_faults(void) {
    volatile float stored[3];
    float near_one, square, large, sum;
    stored[0] = from_bits(0x3f800800u); /* 1 + 2^-12 */
    stored[1] = from_bits(0x3f801000u); /* Its square, rounded */
    stored[2] = from_bits(0x4d000000u); /* 2^27 */
    near_one = stored[0], square = stored[1], large = stored[2];
    sum = large + near_one;
    /* A fused multiply-add keeps the bit that rounding drops, and reordering keeps `near_one`. */
    return (size_t)(to_bits(near_one * near_one - square) != 0) + (size_t)(to_bits(sum - large) != 0);
}

/* Sizes are compared by their bits, which rise with them and are highest for NaN. */
size_t model_selftest(model_state *state) {
    float inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS], sums[ET_TEST_SUMS], allowed[ET_TEST_SUMS];
    size_t i, wrong = arithmetic_faults();
    uint32_t tick = 0, stretch, end;
    model_reset(state);
    for (stretch = 0; stretch < ET_TEST_STRETCHES; stretch++) {
        for (i = 0; i < ET_TEST_SUMS; i++) sums[i] = allowed[i] = 0.0f;
        for (end = tick + ET_TEST_STRETCH_TICKS; tick < end; tick++) {
            make_sample(tick, inputs);
            model_step(state, NULL, inputs, outputs);
            for (i = 0; i < MODEL_OUTPUTS; i++) {
                const uint32_t size = to_bits(outputs[i]) & ET_TEST_MAGNITUDE;
                const float share = size < ET_TEST_HUGE ? ET_TEST_RELATIVE * from_bits(size) : 0.0f;
                const float stand_in = size > ET_TEST_INFINITY ? ET_TEST_FOR_NAN : ET_TEST_FOR_HUGE;
                sums[i % ET_TEST_SUMS] += size < ET_TEST_HUGE ? outputs[i] : stand_in;
                allowed[i % ET_TEST_SUMS] += to_bits(share) > to_bits(ET_TEST_ABSOLUTE) ? share : ET_TEST_ABSOLUTE;
            }
        }
        for (i = 0; i < ET_TEST_SUMS; i++) {
            const float error = sums[i] - from_bits(expected_sums[stretch][i]);
            if ((to_bits(error) & ET_TEST_MAGNITUDE) > to_bits(allowed[i])) wrong++;
        }
    }
    model_reset(state);
    return wrong;
}
