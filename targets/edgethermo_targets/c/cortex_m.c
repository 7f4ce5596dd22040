/* A bootable self-test for Cortex-M, which reports by semihosting to a debugger or an emulator.
 *
 * It prints the verdict, and exits with it. With "details" as the semihosting command line, it first prints
 * every tick's outputs and what SysTick counts for some steps, in hexadecimal.
 */
#include "selftest.c"

#define CPACR (*(volatile uint32_t *)0xe000ed88)
#define SYST_CSR (*(volatile uint32_t *)0xe000e010)
#define SYST_RVR (*(volatile uint32_t *)0xe000e014)
#define SYST_CVR (*(volatile uint32_t *)0xe000e018)

enum { FPU_FULL_ACCESS = 0xf << 20, SYSTICK_ON_CORE_CLOCK = 5, SYSTICK_MAX = 0xffffff };
enum { SYS_WRITE0 = 0x04, SYS_GET_CMDLINE = 0x15, SYS_EXIT = 0x18 };
enum { RUN_TIME_ERROR = 0x20023, APPLICATION_EXIT = 0x20026 };
enum { COUNTED_TICKS = 128, YARDSTICK_INSTRUCTIONS = 4000000 };

extern char stack_top[], bss_start[], bss_end[];

static _Alignas(64) model_state state;
static float outputs[MODEL_OUTPUTS];

static void semihost(uintptr_t operation, const void *argument) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static _Noreturn void finish(const char *verdict, uintptr_t reason) {
    semihost(SYS_WRITE0, verdict);
    for (;;) semihost(SYS_EXIT, (const void *)reason);
}

static void print_hex(uint32_t word) {
    char text[10] = {' '};
    for (int digit = 8; digit; digit--, word >>= 4) text[digit] = "0123456789abcdef"[word & 15];
    semihost(SYS_WRITE0, text);
}

static int asked_for(const char *word) {
    static char line[16];
    uintptr_t request[] = {(uintptr_t)line, sizeof line};
    semihost(SYS_GET_CMDLINE, request);
    for (const char *given = line; *given == *word; given++, word++)
        if (!*word) return 1;
    return 0;
}

/* SysTick periods since the last call. */
static uint32_t lap(void) {
    static uint32_t last;
    uint32_t now = SYST_CVR, passed = (last - now) & SYSTICK_MAX;
    last = now;
    return passed;
}

/* Prints a number of steps and their periods, then a known number of instructions and their periods. */
static void count(void) {
    uint32_t periods = 0, turns = YARDSTICK_INSTRUCTIONS / 2, yardstick;
    SYST_RVR = SYSTICK_MAX;
    SYST_CVR = 0;
    SYST_CSR = SYSTICK_ON_CORE_CLOCK;
    lap();
    for (size_t tick = 0; tick < COUNTED_TICKS; tick++) {
        golden_step(&state, tick * GOLDEN_TICKS / COUNTED_TICKS, outputs);
        periods += lap();
    }
    __asm__ volatile("1: subs %0, #1; bne 1b" : "+r"(turns) : : "cc");
    yardstick = lap();
    semihost(SYS_WRITE0, "count");
    print_hex(COUNTED_TICKS);
    print_hex(periods);
    print_hex(YARDSTICK_INSTRUCTIONS);
    print_hex(yardstick);
    semihost(SYS_WRITE0, "\n");
}

/* Not inlined, so that no floating-point instruction can run before the unit is on. */
__attribute__((noinline)) static void test(void) {
    int details = asked_for("details");
    size_t wrong = 0;
    model_reset(&state);
    for (size_t tick = 0; tick < GOLDEN_TICKS; tick++) {
        golden_step(&state, tick, outputs);
        wrong += golden_mismatches(tick, outputs);
        if (details) {
            semihost(SYS_WRITE0, "row");
            for (size_t i = 0; i < MODEL_OUTPUTS; i++) print_hex(to_bits(outputs[i]));
            semihost(SYS_WRITE0, "\n");
        }
    }
    if (details) count();
    if (wrong) finish("self-test FAILED\n", RUN_TIME_ERROR);
    finish("self-test passed\n", APPLICATION_EXIT);
}

void _start(void) {
    CPACR |= FPU_FULL_ACCESS;
    __asm__ volatile("dsb; isb" : : : "memory");
    __builtin_memset(bss_start, 0, (size_t)(bss_end - bss_start));
    test();
}

static void fault(void) { finish("self-test FAILED with a fault\n", RUN_TIME_ERROR); }

/* The initial stack, then reset, NMI and HardFault. Other faults are off, and so escalate to HardFault. */
__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_top, _start, fault, fault,
};
