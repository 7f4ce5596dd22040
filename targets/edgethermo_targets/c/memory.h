/* The memory functions. */
#include <stddef.h>
#include <stdint.h>

#if defined(__AVX__)
#define CHUNK_BYTES 32
#elif defined(__SSE2__) || defined(__ARM_NEON)
#define CHUNK_BYTES 16
#else
#define CHUNK_BYTES __SIZEOF_POINTER__
#endif

/* Models move floats, so word alignment is the case to make fast. */
typedef uint32_t word __attribute__((may_alias));
typedef uint32_t chunk __attribute__((vector_size(CHUNK_BYTES), aligned(4), may_alias));

static int in_words(uintptr_t bits) { return bits % sizeof(word) == 0; }

void *memmove(void *destination, const void *source, size_t size) {
    unsigned char *to = destination;
    const unsigned char *from = source;
    int words = in_words((uintptr_t)to | (uintptr_t)from | size);

    if ((uintptr_t)to - (uintptr_t)from >= size) {
        size_t at = 0;
        if (words) {
            for (; at + sizeof(chunk) <= size; at += sizeof(chunk))
                *(chunk *)(to + at) = *(const chunk *)(from + at);
            for (; at < size; at += sizeof(word)) *(word *)(to + at) = *(const word *)(from + at);
        }
        for (; at < size; at++) to[at] = from[at];
    } else {
        if (words) {
            for (; size >= sizeof(chunk); size -= sizeof(chunk))
                ((chunk *)(to + size))[-1] = ((const chunk *)(from + size))[-1];
            for (; size; size -= sizeof(word)) ((word *)(to + size))[-1] = ((const word *)(from + size))[-1];
        }
        while (size--) to[size] = from[size];
    }
    return destination;
}

void *memcpy(void *destination, const void *source, size_t size) __attribute__((alias("memmove")));

void *memset(void *destination, int value, size_t size) {
    unsigned char *to = destination;
    size_t at = 0;
    if (in_words((uintptr_t)to)) {
        word pattern = 0x01010101u * (unsigned char)value;
        for (; at + sizeof(chunk) <= size; at += sizeof(chunk)) *(chunk *)(to + at) = (chunk){0} + pattern;
        for (; at + sizeof(word) <= size; at += sizeof(word)) *(word *)(to + at) = pattern;
    }
    for (; at < size; at++) to[at] = (unsigned char)value;
    return destination;
}

#ifdef __ARM_EABI__
/* The 32-bit Arm ABI has names of its own for these, one for each known alignment. */
#define ALIGNED_FORMS(name, parameters)                          \
    void name##4 parameters __attribute__((alias(#name)));       \
    void name##8 parameters __attribute__((alias(#name)));

void __aeabi_memcpy(void *to, const void *from, size_t size) { memmove(to, from, size); }
void __aeabi_memmove(void *to, const void *from, size_t size) { memmove(to, from, size); }
void __aeabi_memset(void *to, size_t size, int value) { memset(to, value, size); }
void __aeabi_memclr(void *to, size_t size) { memset(to, 0, size); }
ALIGNED_FORMS(__aeabi_memcpy, (void *, const void *, size_t))
ALIGNED_FORMS(__aeabi_memmove, (void *, const void *, size_t))
ALIGNED_FORMS(__aeabi_memset, (void *, size_t, int))
ALIGNED_FORMS(__aeabi_memclr, (void *, size_t))
#endif
