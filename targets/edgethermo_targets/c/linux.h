/* Start-up and three system calls: all that a program without a C library needs of Linux. */
#include <stddef.h>

enum { STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR };
enum { INTERRUPTED = -4 };

#if defined(__x86_64__)
enum { READ = 0, WRITE = 1, EXIT = 60 };
#define START "mov %rsp, %rdi; call start"
static long system_call(long number, long a, long b, long c) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
}
#else
#if defined(__aarch64__)
enum { READ = 63, WRITE = 64, EXIT = 93 };
#define START "mov x0, sp; bl start"
#define TRAP "svc 0"
#define NUMBER "x8"
#define ARGUMENT "x"
#elif defined(__arm__)
enum { READ = 3, WRITE = 4, EXIT = 1 };
#define START "mov r0, sp; bl start"
#define TRAP "svc 0"
#define NUMBER "r7"
#define ARGUMENT "r"
#elif defined(__riscv)
enum { READ = 63, WRITE = 64, EXIT = 93 };
#define START "mv a0, sp; call start"
#define TRAP "ecall"
#define NUMBER "a7"
#define ARGUMENT "a"
#endif
static long system_call(long number, long a, long b, long c) {
    register long call __asm__(NUMBER) = number, result __asm__(ARGUMENT "0") = a;
    register long second __asm__(ARGUMENT "1") = b, third __asm__(ARGUMENT "2") = c;
    __asm__ volatile(TRAP : "+r"(result) : "r"(call), "r"(second), "r"(third) : "memory");
    return result;
}
#endif

static _Noreturn void leave(int status) {
    for (;;) system_call(EXIT, status, 0, 0);
}

/* Waits for input, and returns how much came: 0 at its end, and less than that on an error. */
static long read_some(void *buffer, size_t size) {
    long count;
    do count = system_call(READ, STANDARD_INPUT, (long)buffer, (long)size);
    while (count == INTERRUPTED);
    return count;
}

/* Returns the bytes read, which are fewer than `size` only if the input has ended. */
static size_t read_all(void *buffer, size_t size) {
    size_t done = 0;
    for (long count; done < size && (count = read_some((char *)buffer + done, size - done)) > 0;)
        done += (size_t)count;
    return done;
}

/* Returns whether everything was written. */
static int write_all(int file, const void *buffer, size_t size) {
    for (size_t done = 0; done < size;) {
        long count = system_call(WRITE, file, (long)buffer + (long)done, (long)(size - done));
        if (count > 0) done += (size_t)count;
        else if (count != INTERRUPTED) return 0;
    }
    return 1;
}

/* The program defines this. `arguments` follow its own name, and end in NULL. */
static int run(char **arguments);

__attribute__((used)) static void start(char **stack) { leave(run(stack + 2)); }

__attribute__((naked)) void _start(void) { __asm__(START); }
