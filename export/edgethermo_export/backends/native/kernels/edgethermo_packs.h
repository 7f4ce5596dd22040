/* Packs: the vectors in which small tensors stay in registers. Each function gives its scalar namesake's bits. */

#if ET_PACK > 1

typedef float et_pack __attribute__((vector_size(ET_PACK * 4), aligned(4), may_alias));
typedef int32_t et_mask __attribute__((vector_size(ET_PACK * 4))); /* all ones for true */

#ifdef __clang__
#define ET_SHUFFLE __builtin_shufflevector
#else
#define ET_SHUFFLE(a, b, ...) __builtin_shuffle((__typeof__(a))(a), (__typeof__(a))(b), (et_mask){__VA_ARGS__})
#endif

/* Macros, because a build without optimisation would copy a function's arguments about. */
#define et_pack_load(from) (*(const et_pack *)(from))
#define et_pack_splat(x) ((x) - (et_pack){0})
#define et_pack_mask(truth) ((et_mask){0} - (truth))
#define et_pack_select(mask, then, otherwise) \
    ((et_pack)(((mask) & (et_mask)(then)) | (~(mask) & (et_mask)(otherwise))))
#define et_pack_abs(x) ((et_pack)((et_mask)(x) & 0x7fffffff))

ET_INLINE et_pack et_pack_at_least(et_pack x, et_pack low) { return et_pack_select(low > x, low, x); }
ET_INLINE et_pack et_pack_at_most(et_pack x, et_pack high) { return et_pack_select(high < x, high, x); }

#if defined(__AVX512VL__) && ET_LANES == 16
/* A mask makes each of these one instruction that waits for `a`. */
#define ET_BOUND(instruction, a, b) \
    uint8_t known; \
    __asm__("vcmpordps %1, %1, %0" : "=Yk"(known) : "v"(b)); \
    __asm__(instruction " %1, %0, %0%{%2%}" : "+v"(b) : "v"(a), "Yk"(known))

ET_INLINE et_pack et_pack_max(et_pack a, et_pack b) { ET_BOUND("vmaxps", a, b); return b; }
ET_INLINE et_pack et_pack_min(et_pack a, et_pack b) { ET_BOUND("vminps", a, b); return b; }
#else
/* All ones is a NaN too. */
ET_INLINE et_pack et_pack_max(et_pack a, et_pack b) { return (et_pack)((et_mask)et_pack_at_least(a, b) | (b != b)); }
ET_INLINE et_pack et_pack_min(et_pack a, et_pack b) { return (et_pack)((et_mask)et_pack_at_most(a, b) | (b != b)); }
#endif

ET_INLINE et_pack et_pack_floor(et_pack x)
{
    ET_UNROLL
    for (int i = 0; i < ET_PACK; i++)
        x[i] = et_floor(x[i]);
    return x;
}

ET_INLINE et_pack et_pack_sqrt(et_pack x)
{
    ET_UNROLL
    for (int i = 0; i < ET_PACK; i++)
        x[i] = et_sqrt(x[i]);
    return x;
}

ET_INLINE et_pack et_pack_wave(et_pack x, int32_t quarters)
{
    typedef uint32_t bits __attribute__((vector_size(ET_PACK * 4)));
    const et_pack rounded = x * 0.636619772f + ET_ROUNDER, n = rounded - ET_ROUNDER;
    const et_pack r = ET_REDUCED(x, n), r2 = r * r;
    const bits quadrant = (bits)rounded + (uint32_t)quarters;
    return (et_pack)((bits)et_pack_select((quadrant & 1) != 0, ET_COSINE(r2), ET_SINE(r, r2)) ^ (quadrant & 2) << 30);
}

#define et_pack_sin(x) et_pack_wave(x, 0)
#define et_pack_cos(x) et_pack_wave(x, 1)

ET_INLINE void et_pack_store(float *to, et_pack x, int count)
{
    if (count == ET_PACK)
        *(et_pack *)to = x;
    else
        __builtin_memcpy(to, &x, 4 * (size_t)count);
}

#endif
