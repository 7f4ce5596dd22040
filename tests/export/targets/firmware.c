/* Firmware as a team would write it: two units with one working space, and the second one's block in flash. */
#include "oil.h"
#include "rows.h"

#define STACK_TOP 0x20004000u
#define PAINT 0xa5a5a5a5u

static oil_asset first, second;
static oil_scratch scratch;

static void semihost(uint32_t call, const void *argument)
{
    register uint32_t r0 __asm__("r0") = call;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void print(const void *words, size_t count)
{
    for (const uint8_t *byte = words; byte < (const uint8_t *)words + 4 * count; byte++) {
        const char text[] = {"0123456789abcdef"[*byte >> 4], "0123456789abcdef"[*byte & 15], 0};
        semihost(4, text);
    }
}

/* The RP2040's ROM takes NaN for infinity, and never gives it. */
static float as_rom(float x)
{
    union { float value; uint32_t bits; } word = {x};
    word.bits &= word.bits << 1 > 0xff000000u ? 0xff800000u : ~0u;
    return word.value;
}

#ifdef __SOFTFP__
#define ROM(name) \
    float __real___aeabi_##name(float, float); \
    float __wrap___aeabi_##name(float a, float b) { return as_rom(__real___aeabi_##name(as_rom(a), as_rom(b))); }
ROM(fadd) ROM(fsub) ROM(fmul) ROM(fdiv)
#endif

__attribute__((noinline)) static void run(void)
{
    float outputs[2][OIL_OUTPUTS];
    uint32_t deepest = 0;
    oil_asset_reset(&first);
    oil_asset_reset(&second);
    if (oil_asset_load(&second, (const void *)BLOCK_ADDRESS, 0x8000) != OIL_LOAD_OK)
        return;
    print(oil_asset_about(&second).model_id, 4);
    for (size_t tick = 0; tick < sizeof rows / sizeof *rows; tick++) {
        volatile uint32_t *top;
        __asm__ volatile("mov %0, sp" : "=r"(top));
        for (int i = 1; i <= 1024; i++)
            top[-i] = PAINT;
        oil_asset_step(&first, &scratch, NULL, (const float *)rows[tick], outputs[0]);
        oil_asset_step(&second, &scratch, NULL, (const float *)rows[tick], outputs[1]);
        for (uint32_t i = deepest + 1; i <= 1024; i++)
            deepest = *(top - i) == PAINT ? deepest : i;
        print(outputs, 2 * OIL_OUTPUTS);
    }
    const uint32_t stack_bytes[] = {4 * deepest, OIL_STACK_BYTES};
    print(stack_bytes, 2);
}

void start(void)
{
#ifdef __ARM_FP
    *(volatile uint32_t *)0xe000ed88 = 0xf << 20;
#endif
    run();
    semihost(0x18, (const void *)0x20026);
}

__attribute__((section(".vectors"), used)) static const struct { uint32_t stack; void (*start)(void); } vectors = {STACK_TOP, start};
