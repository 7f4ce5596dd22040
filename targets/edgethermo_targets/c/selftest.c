/* Replays the golden trace: raw samples, gaps included, with the outputs that the reference gave for them.
 *
 * The trace is stored as the bits of its floats, so that no compiler option can change it.
 */
#include <stddef.h>
#include <stdint.h>

#include "model.h"

#include "golden.h"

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

static int agrees(uint32_t expected, uint32_t actual, int exact) {
    const uint32_t magnitude = 0x7fffffff, infinity = 0x7f800000;
    float error, allowed;
    if ((expected & magnitude) > infinity) return (actual & magnitude) > infinity;
    if ((expected & magnitude) == infinity || (actual & magnitude) >= infinity) return expected == actual;
    error = from_bits(to_bits(from_bits(actual) - from_bits(expected)) & magnitude);
    allowed = GOLDEN_RELATIVE_TOLERANCE * from_bits(expected & magnitude);
    return exact ? error <= 0.0f : error <= allowed || error <= GOLDEN_ABSOLUTE_TOLERANCE;
}

static void golden_step(model_state *state, size_t tick, float *outputs) {
    float inputs[MODEL_INPUTS];
    size_t i;
    for (i = 0; i < MODEL_INPUTS; i++) inputs[i] = from_bits(golden_inputs[tick][i]);
    model_step(state, NULL, inputs, outputs);
}

static size_t golden_mismatches(size_t tick, const float *outputs) {
    size_t i, wrong = 0;
    for (i = 0; i < MODEL_OUTPUTS; i++)
        wrong += !agrees(golden_outputs[tick][i], to_bits(outputs[i]), golden_is_exact[i]);
    return wrong;
}

size_t model_selftest(model_state *state) {
    float outputs[MODEL_OUTPUTS];
    size_t tick, wrong = 0;
    model_reset(state);
    for (tick = 0; tick < GOLDEN_TICKS; tick++) {
        golden_step(state, tick, outputs);
        wrong += golden_mismatches(tick, outputs);
    }
    model_reset(state);
    return wrong;
}
