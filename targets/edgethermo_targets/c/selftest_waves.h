/* A signed number of up to 24 bits, times 2^(exponent - 150). */
static float scaled(uint32_t number, uint32_t exponent) {
    uint32_t digits = number & ET_TEST_SIGN ? 0u - number : number;
    if (digits == 0) return from_bits(0);
    for (; digits < ET_TEST_LEADING; digits <<= 1) exponent--;
    return from_bits((number & ET_TEST_SIGN) | ((exponent - 1) * ET_TEST_LEADING + digits));
}

static uint32_t triangle(uint32_t phase) { return (phase & 0x8000u ? ~phase : phase) & 0x7fffu; }

/* Waves across each channel's range. Near the end come a surge, a gap in each channel, and one in all. */
static void make_sample(uint32_t tick, float *inputs) {
    const uint32_t left = ET_TEST_STRETCHES * ET_TEST_STRETCH_TICKS - tick, time = tick + ET_TEST_SEED;
    uint32_t channel;
    inputs[0] = scaled(tick * ET_TEST_PERIOD_S & 0x7ffffu, 150);
    for (channel = 0; channel + 1 != MODEL_INPUTS; channel++) {
        const uint32_t *range = ranges[channel % ET_TEST_RANGES];
        const uint32_t own = triangle(time * (1900u + 260u * (channel & 7u)) + 9000u * channel);
        const uint32_t noise = (time * time + channel) * 2654435761u >> 22;
        const uint32_t surge = left > 24 && left <= 48 ? (48 - left) * 2048u : 0;
        const int missing = left > 12 && left <= 24 && (left <= 16 || (left & 7u) == (channel & 7u));
        const uint32_t level = (triangle(time * 1400u) + own + noise + surge) / 32;
        inputs[channel + 1] = missing ? from_bits(ET_TEST_NAN) : scaled(range[0] + level * (range[1] >> 8), range[1] & 255);
    }
}
