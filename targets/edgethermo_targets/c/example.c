/* Checks the model, then steps it through a few ticks. Replace `read_sensors` and `publish` with your own. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

#include "example.h"

/* One state for each asset that the model watches. */
static model_state state;

/* Publish every tick, with its status. An overload is not "good", and that is when the answers matter most. */
static void publish(const float *outputs) {
    int i;
    for (i = 0; i < MODEL_OUTPUTS; i++)
        printf("%s = %g%s", output_names[i], (double)outputs[i], i + 1 < MODEL_OUTPUTS ? ", " : "\n");
}

int main(void) {
    float inputs[MODEL_INPUTS], outputs[MODEL_OUTPUTS];
    unsigned long tick;

    if (model_selftest(&state) != 0) {
        puts("self-test FAILED: compile with -ffp-contract=off, and without -ffast-math");
        return 1;
    }
    puts("self-test passed");

    model_reset(&state);
    for (tick = 0; tick < EXAMPLE_TICKS; tick++) {
        /* Step once in every period. Pass NaN for a reading that is missing, and for all of a missed tick. */
        read_sensors(tick, inputs);
        model_step(&state, NULL, inputs, outputs);
        publish(outputs);
    }
    return 0;
}
