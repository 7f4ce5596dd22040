/* Start-up, semihosting and a clock for any Cortex-M. Only the core's own registers are touched. */
#define CPACR (*(volatile uint32_t *)0xe000ed88)
#define SYST_CSR (*(volatile uint32_t *)0xe000e010)
#define SYST_RVR (*(volatile uint32_t *)0xe000e014)
#define SYST_CVR (*(volatile uint32_t *)0xe000e018)

enum { FPU_FULL_ACCESS = 0xf << 20, SYSTICK_ON_CORE_CLOCK = 5, CLOCK_MAX = 0xffffff };

static uintptr_t semihost(uintptr_t operation, const void *argument) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

__attribute__((always_inline)) static inline uint32_t *stack_pointer(void) {
    uint32_t *pointer;
    __asm__ volatile("mov %0, sp" : "=r"(pointer));
    return pointer;
}

static void start_clock(void) {
    SYST_RVR = CLOCK_MAX;
    SYST_CVR = 0;
    SYST_CSR = SYSTICK_ON_CORE_CLOCK;
}

static uint32_t read_clock(void) { return -SYST_CVR; }

/* Two instructions a turn. */
static void spin(uint32_t turns) { __asm__ volatile("1: subs %0, #1; bne 1b" : "+l"(turns) : : "cc"); }

void _start(void) {
#ifdef __ARM_FP
    CPACR |= FPU_FULL_ACCESS;
    __asm__ volatile("dsb; isb" : : : "memory");
#endif
    run();
}

/* The initial stack, then reset, NMI and HardFault. Other faults are off, and so escalate to HardFault. */
__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_top, _start, fault, fault,
};
