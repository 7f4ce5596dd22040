/* Buffered text on the standard streams: records of cells in, lines and complaints out. */
#include "linux.h"

enum { MAX_RECORD_BYTES = 1 << 20, MAX_CELLS = 16384, BLOCK_BYTES = 1 << 14, MAX_QUOTED_BYTES = 400 };
enum { END = -1, BAD_INPUT = 2 };

static char pending[BLOCK_BYTES];
static size_t pending_bytes;
/* The line of input on which the current record starts, or 0 before the first. */
static unsigned long line;

static size_t length(const char *text) {
    size_t count = 0;
    while (text[count]) count++;
    return count;
}

static void flush(void) {
    static const char failure[] = "Error: Standard output cannot be written.\n";
    if (!write_all(STANDARD_OUTPUT, pending, pending_bytes)) {
        write_all(STANDARD_ERROR, failure, sizeof failure - 1);
        leave(BAD_INPUT);
    }
    pending_bytes = 0;
}

static void put_span(const char *start, const char *end) {
    for (; start < end; start++) {
        if (pending_bytes == sizeof pending) flush();
        pending[pending_bytes++] = *start;
    }
}

static void put(const char *text) { put_span(text, text + length(text)); }

/* Writes a message of several pieces, which end in NULL, after the rows that came before it. */
static void say(const char *kind, const char *const *pieces) {
    char digits[24], *first = digits + sizeof digits;
    *--first = 0;
    for (unsigned long rest = line; rest; rest /= 10) *--first = (char)('0' + rest % 10);

    flush();
    const char *lead[] = {kind, "Standard input, line ", first, ": "};
    for (int i = 0; i < (line ? 4 : 1); i++) write_all(STANDARD_ERROR, lead[i], length(lead[i]));
    for (; *pieces; pieces++) {
        size_t size = length(*pieces);
        write_all(STANDARD_ERROR, *pieces, size < MAX_QUOTED_BYTES ? size : MAX_QUOTED_BYTES);
    }
    write_all(STANDARD_ERROR, "\n", 1);
}

#define NOTE(...) say("", (const char *[]){__VA_ARGS__, NULL})
#define REFUSE(...) (say("Error: ", (const char *[]){__VA_ARGS__, NULL}), leave(BAD_INPUT))

static char block[BLOCK_BYTES];
static long block_at, block_bytes;
static unsigned long lines_passed;

/* The next byte, or END. Answers go out before it waits for more. */
static int peek(void) {
    static int ended;
    if (block_at == block_bytes && !ended) {
        flush();
        block_at = 0;
        block_bytes = read_some(block, sizeof block);
        if (block_bytes < 0) REFUSE("Standard input cannot be read.");
        ended = !block_bytes;
    }
    return ended ? END : (unsigned char)block[block_at];
}

static int take(int wanted) {
    static int previous;
    if (peek() != wanted) return 0;
    block_at++;
    lines_passed += wanted == '\r' || (wanted == '\n' && previous != '\r');
    previous = wanted;
    return 1;
}

static int is_space(char character) { return character == ' ' || (character >= '\t' && character <= '\r'); }

static int ends_cell(int byte) { return byte == ',' || byte == '\n' || byte == '\r' || byte == END; }

/* Reads the next record that is not blank, and returns the number of its cells: 0 at the end of the input. */
static size_t read_record(char *cells[MAX_CELLS]) {
    static char record[MAX_RECORD_BYTES + MAX_CELLS];
    size_t size = 0, count = 0;
    if (!line && take(0xef) && !(take(0xbb) && take(0xbf))) REFUSE("The input is not CSV text in UTF-8.");
    while (take('\n') || take('\r')) {}
    if (peek() == END) return 0;
    line = lines_passed + 1;
    do {
        if (count == MAX_CELLS) REFUSE("it has over 16384 cells.");
        cells[count++] = record + size;
        while (take(' ')) {}
        int quoted = take('"');
        while (quoted ? !take('"') || peek() == '"' : !ends_cell(peek())) {
            int byte = peek();
            if (byte == END) REFUSE("a quotation mark is never closed.");
            if (!byte) REFUSE("it is not CSV text in UTF-8.");
            if (size >= MAX_RECORD_BYTES) REFUSE("it is over 1 MiB long. Give CSV text.");
            record[size++] = (char)byte;
            take(byte);
        }
        if (!ends_cell(peek())) REFUSE("a comma must follow a closing quotation mark.");
        record[size++] = 0;
    } while (take(','));
    return count;
}

static char *strip(char *cell) {
    for (size_t size = length(cell); size && is_space(cell[size - 1]);) cell[--size] = 0;
    while (is_space(*cell)) cell++;
    return cell;
}

static int same(const char *a, const char *b) {
    for (; *a == *b; a++, b++)
        if (!*a) return 1;
    return 0;
}

static char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; }

/* Whether two texts are the same but for spaces and the case of ASCII letters. */
static int alike(const char *a, const char *b) {
    for (;; a++, b++) {
        while (is_space(*a)) a++;
        while (is_space(*b)) b++;
        if (lower(*a) != lower(*b)) return 0;
        if (!*a) return 1;
    }
}
