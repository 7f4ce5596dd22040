/* Start-up, semihosting and a clock for a 32-bit RISC-V core in machine mode. */
enum { CLOCK_MAX = 0x7fffffff };

/* A debugger knows the request by these three instructions, which must be full size and in one page. */
static uintptr_t semihost(uintptr_t operation, const void *argument) {
    register uintptr_t a0 __asm__("a0") = operation;
    register const void *a1 __asm__("a1") = argument;
    __asm__ volatile(".balign 16; .option push; .option norvc; slli zero, zero, 31; ebreak; srai zero, zero, 7; .option pop"
                     : "+r"(a0) : "r"(a1) : "memory");
    return a0;
}

__attribute__((always_inline)) static inline uint32_t *stack_pointer(void) {
    uint32_t *pointer;
    __asm__ volatile("mv %0, sp" : "=r"(pointer));
    return pointer;
}

static void start_clock(void) {}

static uint32_t read_clock(void) {
    uint32_t retired;
    __asm__ volatile("csrr %0, minstret" : "=r"(retired));
    return retired;
}

/* Two instructions a turn. */
static void spin(uint32_t turns) { __asm__ volatile("1: addi %0, %0, -1; bnez %0, 1b" : "+r"(turns)); }

/* The image's first instructions, followed by its trap handler. */
__asm__(".section .vectors, \"ax\"\n.globl _start\n"
        "_start: la sp, stack_top; la t0, 1f; csrw mtvec, t0; tail run\n"
        ".balign 256\n1: la sp, stack_top; tail fault\n.text");
