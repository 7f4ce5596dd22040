/* Times any engine from C, so that none is charged for Python. */
#include <stddef.h>
#include <string.h>
#include <time.h>

typedef void *word;

/* An engine is a function of up to eight words, which reads `input` and writes `output`. */
typedef struct {
    word (*call)(word, word, word, word, word, word, word, word);
    word arguments[8];
    void *input, *output;
    size_t input_bytes, output_bytes;
} engine;

static double now_us(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

/* Microseconds per row. */
double run(const engine *e, const char *rows, char *answers, size_t count)
{
    const word *a = e->arguments;
    const double start = now_us();
    for (size_t i = 0; i < count; i++) {
        memcpy(e->input, rows + i * e->input_bytes, e->input_bytes);
        memset(e->output, 0, e->output_bytes); /* tl2cgen adds to what is there */
        e->call(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
        memcpy(answers + i * e->output_bytes, e->output, e->output_bytes);
    }
    return (now_us() - start) / count;
}

/* The core's limit in GFLOP/s: independent fused multiply-adds on its widest vectors. */
double peak_gflops(void)
{
#ifdef __AVX512F__
    enum { LANES = 16 };
#elif defined(__AVX__)
    enum { LANES = 8 };
#else
    enum { LANES = 4 };
#endif
    enum { CHAINS = 12, ROUNDS = 100000 };
    typedef float vector __attribute__((vector_size(4 * LANES)));
    static volatile vector seed, sink;
    vector sums[CHAINS], factor = seed;
    for (int i = 0; i < CHAINS; i++)
        sums[i] = seed;
    const double start = now_us();
    for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < CHAINS; i++)
        sink = sums[i];
    return 2e-3 * LANES * CHAINS * ROUNDS / (now_us() - start);
}
