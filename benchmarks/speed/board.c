/* Runs any engine on an emulated board: once through the rows to show its answers, and then to be counted. */
#include "board.h"
#include "rows.h"

void engine_reset(void);
void engine_step(const float *inputs, float *outputs);

static union {
    float values[OUTPUTS];
    uint32_t bits[OUTPUTS];
} outputs;

static int passes(void) {
    engine_reset();
    for (size_t row = 0; row < ROWS; row++) {
        engine_step((const float *)rows[row], outputs.values);
#ifndef SILENT
        print("row");
        for (size_t i = 0; i < OUTPUTS; i++) print_hex(outputs.bits[i]);
        print("\n");
#endif
    }
#ifndef SILENT
    start_clock();
    lap();
    for (size_t row = 0; row < ROWS; row++) engine_step((const float *)rows[row], outputs.values);
    print_count(ROWS, lap());
#endif
    return 1;
}
