/* Stands in for linux.h, so that the static program runs under the sanitizers, on many inputs.
 *
 * Standard input has each case as its length and its bytes. A child runs it, and its output is followed by a
 * zero byte and its exit status.
 */
#include <stdint.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR };

static char given[1 << 22];
static uint32_t given_bytes, given_at;

static _Noreturn void leave(int status) { _exit(status); }

/* In small pieces, so that cells straddle them. */
static long read_some(void *buffer, size_t size) {
    long count = 0;
    while ((size_t)count < size && count < 37 && given_at < given_bytes) ((char *)buffer)[count++] = given[given_at++];
    return count;
}

static size_t read_all(void *buffer, size_t size) { return (size_t)read_some(buffer, size); }

static int write_all(int file, const void *buffer, size_t size) { return write(file, buffer, size) == (ssize_t)size; }

static int run(char **arguments);

int main(int count, char **arguments) {
    (void)count;
    while (fread(&given_bytes, sizeof given_bytes, 1, stdin) && fread(given, 1, given_bytes, stdin) == given_bytes) {
        int status;
        if (!fork()) leave(run(arguments + 1));
        wait(&status);
        write_all(STANDARD_OUTPUT, (char[]){0, WIFEXITED(status) ? '0' + WEXITSTATUS(status) : '!'}, 2);
    }
    return 0;
}
