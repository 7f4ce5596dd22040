/* For numbers under 2^23. With no FPU, a cast would link in a routine that few models need. */
static float as_float(uint32_t number) { return from_bits(0x4b000000u | number) + from_bits(0xcb000000u); }

static uint32_t triangle(uint32_t phase) { return (phase & 0x8000u ? ~phase : phase) & 0x7fffu; }

/* Waves across each channel's range. Near the end come a surge, a gap in each channel, and one in all. */
static void make_sample(uint32_t tick, float *inputs) {
    const uint32_t left = ET_TEST_STRETCHES * ET_TEST_STRETCH_TICKS - tick, time = tick + ET_TEST_SEED;
    uint32_t channel;
    inputs[0] = as_float(tick * ET_TEST_PERIOD_S & 0x7ffffu);
    for (channel = 0; channel + 1 != MODEL_INPUTS; channel++) {
        const uint32_t *range = ranges[channel % ET_TEST_RANGES];
        const uint32_t own = triangle(time * (1900u + 260u * (channel & 7u)) + 9000u * channel);
        const uint32_t noise = (time * time + channel) * 2654435761u >> 22;
        const uint32_t surge = left > 24 && left <= 48 ? (48 - left) * 2048u : 0;
        const int missing = left > 12 && left <= 24 && (left <= 16 || (left & 7u) == (channel & 7u));
        volatile float rise = from_bits(range[1]) * as_float(triangle(time * 1400u) + own + noise + surge);
        inputs[channel + 1] = missing ? from_bits(ET_TEST_NAN) : from_bits(range[0]) + rise;
    }
}
