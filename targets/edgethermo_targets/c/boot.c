/* The bootable self-test. With "details" as the semihosting command line, it first prints every tick's
 * outputs and what the clock counts for some steps, in hexadecimal.
 */
#include "board.h"
#include "selftest.c"

enum { COUNTED_TICKS = 128 };

static _Alignas(64) model_state state;
static float outputs[MODEL_OUTPUTS];

static int asked_for(const char *word) {
    static char line[16];
    uintptr_t request[] = {(uintptr_t)line, sizeof line};
    semihost(SYS_GET_CMDLINE, request);
    for (const char *given = line; *given == *word; given++, word++)
        if (!*word) return 1;
    return 0;
}

static void count(void) {
    uint32_t tick = 0, periods = 0;
    start_clock();
    /* A billion instructions are enough, and more could overflow. */
    const uint32_t enough = 1000000000 / YARDSTICK_INSTRUCTIONS * yardstick();
    for (lap(); tick < COUNTED_TICKS && periods <= enough; tick++) {
        golden_step(&state, tick * GOLDEN_TICKS / COUNTED_TICKS, outputs);
        periods += lap();
    }
    print_count(tick, periods);
}

static int passes(void) {
    int details = asked_for("details");
    size_t wrong = 0;
    model_reset(&state);
    for (size_t tick = 0; tick < GOLDEN_TICKS; tick++) {
        golden_step(&state, tick, outputs);
        wrong += golden_mismatches(tick, outputs);
        if (details) {
            print("row");
            for (size_t i = 0; i < MODEL_OUTPUTS; i++) print_hex(to_bits(outputs[i]));
            print("\n");
        }
    }
    if (details) count();
    return !wrong;
}
