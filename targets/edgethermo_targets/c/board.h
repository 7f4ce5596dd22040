/* What a bootable image needs of its board. It reports by semihosting, to a debugger or an emulator.
 *
 * The image defines `passes`, and exits with its verdict.
 */
#include <stddef.h>
#include <stdint.h>

enum { SYS_WRITE0 = 0x04, SYS_GET_CMDLINE = 0x15, SYS_EXIT = 0x18 };
enum { RUN_TIME_ERROR = 0x20023, APPLICATION_EXIT = 0x20026 };
enum { YARDSTICK_INSTRUCTIONS = 4000000 };

extern char stack_top[], bss_start[], bss_end[];

static int passes(void);
void run(void), fault(void);

#ifdef __riscv
#include "riscv32.h"
#else
#include "cortex_m.h"
#endif

static void print(const char *text) { semihost(SYS_WRITE0, text); }

__attribute__((noinline)) static void print_hex(uint32_t word) {
    char text[10] = {' '};
#pragma nounroll
    for (int digit = 8; digit; digit--, word >>= 4) text[digit] = "0123456789abcdef"[word & 15];
    print(text);
}

/* The clock's periods since the last call. */
static uint32_t lap(void) {
    static uint32_t last;
    uint32_t now = read_clock(), passed = (now - last) & CLOCK_MAX;
    last = now;
    return passed;
}

/* The clock's periods for a known number of instructions. */
static uint32_t yardstick(void) {
    lap();
    spin(YARDSTICK_INSTRUCTIONS / 2);
    return lap();
}

/* Prints a number of steps and their periods, then the yardstick and its periods. */
static inline void print_count(uint32_t steps, uint32_t periods) {
    print("count");
    print_hex(steps);
    print_hex(periods);
    print_hex(YARDSTICK_INSTRUCTIONS);
    print_hex(yardstick());
    print("\n");
}

static _Noreturn void finish(const char *verdict, uintptr_t reason) {
    print(verdict);
    for (;;) semihost(SYS_EXIT, (const void *)reason);
}

/* Not inlined, so that no floating-point instruction can run before the unit is on. */
__attribute__((noinline)) void run(void) {
    __builtin_memset(bss_start, 0, (size_t)(bss_end - bss_start));
    if (passes()) finish("self-test passed\n", APPLICATION_EXIT);
    finish("self-test FAILED\n", RUN_TIME_ERROR);
}

void fault(void) { finish("self-test FAILED with a fault\n", RUN_TIME_ERROR); }
