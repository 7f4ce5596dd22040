/* The bootable self-test. With "details" as the semihosting command line, it then steps through the rows of
 * the host's file "input". For each it prints, in hexadecimal, the outputs, the clock's count and the stack.
 */
#include "board.h"
#include "model.h"

enum { SYS_OPEN = 0x01, SYS_READ = 0x06, READ_BINARY = 1 };
#define PAINT 0x5ac3a53cu

size_t model_selftest(model_state *state);
extern uint32_t stack_bottom[];

static _Alignas(64) model_state state;
static float inputs[MODEL_INPUTS];
static union {
    float values[MODEL_OUTPUTS];
    uint32_t bits[MODEL_OUTPUTS];
} outputs;

static int asked_for(const char *word) {
    static char line[16];
    uintptr_t request[] = {(uintptr_t)line, sizeof line};
    semihost(SYS_GET_CMDLINE, request);
    for (const char *given = line; *given == *word; given++, word++)
        if (!*word) return 1;
    return 0;
}

/* Returns the clock's periods. */
__attribute__((noinline)) static uint32_t measured_step(void) {
    volatile uint32_t *const top = stack_pointer(), *word;
    for (word = stack_bottom; word < top; word++) *word = PAINT;
    const uint32_t start = read_clock();
    model_step(&state, NULL, inputs, outputs.values);
    const uint32_t periods = (read_clock() - start) & CLOCK_MAX;
    for (word = stack_bottom; word < top && *word == PAINT;) word++;
    print("step");
    print_hex(periods);
    print_hex((uint32_t)(top - word) * sizeof *word);
    print("\nrow");
    for (size_t i = 0; i < MODEL_OUTPUTS; i++) print_hex(outputs.bits[i]);
    print("\n");
    return periods;
}

static void stream(void) {
    uintptr_t opening[] = {(uintptr_t) "input", READ_BINARY, 5};
    uintptr_t reading[] = {semihost(SYS_OPEN, opening), (uintptr_t)inputs, sizeof inputs};
    uint32_t steps = 0, periods = 0;
    model_reset(&state);
    start_clock();
    /* It gives the number of bytes that it could not read. */
    for (; semihost(SYS_READ, reading) == 0; steps++) periods += measured_step();
    print_count(steps, periods);
}

static int passes(void) {
    if (asked_for("details")) stream();
    return model_selftest(&state) == 0;
}
