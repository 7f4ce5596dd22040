/* Steps the model through made-up samples, and checks sums of its outputs over short stretches of ticks.
 *
 * Build this file with the same options as the model, since it also checks how they treat arithmetic. The
 * rest of it computes in integers, which no option changes, and which need no library on a core with no FPU.
 */
#include <stddef.h>
#include <stdint.h>

#include "model.h"

#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif

#define ET_TEST_SIGN 0x80000000u
#define ET_TEST_LEADING 0x00800000u
#define ET_TEST_HUGE 0x4e800000u /* 2^30 */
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
#if defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen))
    return 0;
#else
    volatile float stored[2];
    float near_one, square, sum;
    stored[0] = from_bits(0x3f800800u); /* 1 + 2^-12 */
    stored[1] = from_bits(0x3f801000u); /* Its square, rounded */
    near_one = stored[0], square = stored[1];
    sum = near_one + 134217728.0f;
    /* A fused multiply-add keeps the bit that rounding drops, and reordering keeps `near_one`. */
    return (size_t)(to_bits(near_one * near_one - square) != 0) + (size_t)(to_bits(sum - 134217728.0f) != 0);
#endif
}

/* The built-in numbers carry a checksum, as any block does. */
static size_t damaged_numbers(model_state *state) {
    model_facts facts;
    model_reset(state);
    facts = model_about(state);
    return model_load(state, facts.block, facts.size) != MODEL_LOAD_OK;
}

/* A float's size times 2^power, rounded down. It may wrap, as sums do, and a difference stays right. */
static uint32_t whole(uint32_t size, int power) {
    const uint32_t digits = size % ET_TEST_LEADING + ET_TEST_LEADING;
    const int shift = (int)(size / ET_TEST_LEADING) - 150 + power;
    return shift >= 0 ? digits << shift : shift > -24 ? digits >> -shift : 0;
}

/* In 65,536ths. */
typedef struct {
    uint32_t total, allowed;
} running_sum;

static void add(running_sum *sum, uint32_t bits) {
    const uint32_t size = bits & ~ET_TEST_SIGN;
    uint32_t share = 0;
    if (size >= ET_TEST_HUGE) {
        sum->total += size > ET_TEST_INFINITY ? ET_TEST_FOR_NAN : ET_TEST_FOR_HUGE;
    } else {
        sum->total += bits == size ? whole(size, 16) : 0u - whole(size, 16);
        share = whole(size, 16 - 19) + whole(size, 16 - 23);
    }
    /* A value may be off the reference by 0.001, or by 2e-6 of its size. */
    sum->allowed += ET_TEST_TOLERANCES * (share > 66 ? share : 66);
}

size_t model_selftest(model_state *state) {
    float inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
    running_sum sums[ET_TEST_SUMS];
    size_t i, wrong = arithmetic_faults() + damaged_numbers(state);
    uint32_t tick = 0, stretch, end;
    model_reset(state);
    for (stretch = 0; stretch < ET_TEST_STRETCHES; stretch++) {
        for (i = 0; i < ET_TEST_SUMS; i++) sums[i].total = 0u - expected_sums[stretch][i], sums[i].allowed = 0;
        for (end = tick + ET_TEST_STRETCH_TICKS; tick < end; tick++) {
            make_sample(tick, inputs);
            model_step(state, NULL, inputs, outputs);
            for (i = 0; i < MODEL_OUTPUTS; i++) add(&sums[i % ET_TEST_SUMS], to_bits(outputs[i]));
        }
        for (i = 0; i < ET_TEST_SUMS; i++)
            if (sums[i].total > sums[i].allowed && 0u - sums[i].total > sums[i].allowed) wrong++;
    }
    model_reset(state);
    return wrong;
}
