/* Drives a model's library for a build machine, which talks to it in binary.
 *
 * In:  a row of inputs for each tick.
 * Out: for each tick, OUTPUTS_FOLLOW and a row of outputs; when the input ends, the state.
 * A library that delegates its nets sends a net's index and input, and waits for its output.
 *
 * With any argument, it starts from a state that comes before the rows, calls only the step, and writes nothing.
 */
#include "linux.h"
#include "sizes.h"

enum { OUTPUTS_FOLLOW = -1 };

typedef void delegate(int index, const float *input, float *output);
void model_reset(void *state);
/* A library without delegated nets has no last parameter, and never looks at it. */
void model_step(void *state, const float *settings, const float *inputs, float *outputs, delegate *net);
void model_replay(void *state, const float *settings, const float *inputs, float *outputs, size_t ticks,
                  delegate *net);

static _Alignas(64) unsigned char state[STATE_BYTES + 1];
static float inputs[INPUTS], outputs[OUTPUTS];

static void send(int tag, const float *values, size_t count) {
    write_all(STANDARD_OUTPUT, &tag, sizeof tag);
    write_all(STANDARD_OUTPUT, values, count * sizeof *values);
}

static void ask(int index, const float *input, float *output) {
    send(index, input, NET_INPUTS[index]);
    read_all(output, NET_OUTPUTS[index] * sizeof *output);
}

static int run(char **arguments) {
    int silent = *arguments != NULL;
    if (silent) read_all(state, STATE_BYTES);
    else model_reset(state);
    for (size_t tick = 0; read_all(inputs, sizeof inputs) == sizeof inputs; tick++) {
        /* Hosts call both, so both take turns. */
        if (silent || tick % 2) model_step(state, NULL, inputs, outputs, ask);
        else model_replay(state, NULL, inputs, outputs, 1, ask);
        if (!silent) send(OUTPUTS_FOLLOW, outputs, OUTPUTS);
    }
    return !silent && !write_all(STANDARD_OUTPUT, state, STATE_BYTES);
}
