/* The top levels of a group of trees, walked with one tree in each byte of a vector.
 *
 * A byte can hold a feature because only its rank among the thresholds matters. The turns taken so far pick
 * each tree's split, and a byte shuffle fetches its feature's rank, so nothing is gathered. */

#define ET_GROUP (ET_LANES >= 8 ? 4 * ET_LANES : 16)
#define ET_MAX_RANKS 128
#define ET_MAX_BYTE_FEATURES 128
#define ET_MAX_TOP 6

typedef struct {
    const uint16_t *features; /* what each rank measures */
    const int32_t *cut_lists;   /* per rank: `fanout` pivots, and then `fanout` + 1 rows of as many thresholds */
    const float *scanned;     /* or, to scan: each rank's feature. `cut_lists` then has one in each lane, */
    const uint8_t *lengths;   /* and these are the rows for each vector of features */
    const int8_t *splits;     /* per group and level: which rank each node tests, and then each one's limit */
    const int8_t *leaves;     /* per group, if the top is the whole tree and a leaf is a byte; or NULL */
    int ranks, fanout;
    int reach[ET_MAX_TOP]; /* how many of the ranks each level reads */
    int depth;        /* 0 for no top */
    int missing_left; /* whether any split sends missing values left */
} et_tops;

/* A feature as an integer in the same order. Integers compare alike on every core. */
ET_INLINE uint32_t et_ordinal(float x) { return et_bits(x) ^ (-(et_bits(x) >> 31) | ET_SIGN); }
ET_INLINE uint32_t et_key(float x, uint32_t missing) { return et_is_missing(x) ? missing : et_ordinal(x); }

#if ET_LANES > 1

typedef int8_t et_bytes __attribute__((vector_size(ET_GROUP), aligned(1), may_alias));
typedef uint8_t et_wrapping __attribute__((vector_size(ET_GROUP)));

/* How many of `count` thresholds lie below the key. */
ET_INLINE size_t et_below(const int32_t *thresholds, int count, int32_t key)
{
#if defined(__AVX2__)
    typedef int32_t eight __attribute__((vector_size(32), aligned(4), may_alias));
    typedef float signs __attribute__((vector_size(32)));
    typedef char chars __attribute__((vector_size(32)));
    const eight *row = (const eight *)thresholds;
    if (count == 8)
        return (size_t)__builtin_popcount((unsigned)__builtin_ia32_movmskps256((signs)(row[0] < key)));
    if (count == 16) {
        const chars halves = (chars)__builtin_ia32_packssdw256(row[0] < key, row[1] < key);
        return (size_t)__builtin_popcount((unsigned)__builtin_ia32_pmovmskb256(halves)) / 2;
    }
#endif
    typedef int32_t four __attribute__((vector_size(16), aligned(4), may_alias));
    four sum = {0};
    ET_UNROLL
    for (int i = 0; i < count / 4; i++)
        sum += ((const four *)thresholds)[i] < key;
#if ET_HAS_BUILTIN(__builtin_reduce_add)
    return (size_t)-__builtin_reduce_add(sum);
#else
    return (size_t)-(sum[0] + sum[1] + sum[2] + sum[3]);
#endif
}

/* Floats that were just stored as packs. A wider load would have to wait until those reached the cache. */
ET_INLINE et_vector et_load_fresh(const float *from)
{
#if ET_LANES == 16 && ET_PACK == 8 && defined(__AVX512F__)
    et_vector x;
    /* One of the first 16 registers, since Clang misnames the lower half of any other. */
    __asm__("vmovups %1, %t0\n\tvinsertf64x4 $1, %2, %0, %0"
            : "=&x"(x) : "m"(*(const et_pack *)from), "m"(*(const et_pack *)(from + 8)));
    return x;
#else
    return et_load(from);
#endif
}

ET_INLINE void et_scan(int8_t *restrict ranks, et_tops tops, int highest)
{
    typedef int32_t row __attribute__((vector_size(ET_LANES * 4), aligned(4), may_alias));
    const row *thresholds = (const row *)tops.cut_lists;
    ET_UNROLL
    for (int first = 0; first < tops.ranks; first += ET_LANES) {
        const et_integers bits = (et_integers)et_load_fresh(tops.scanned + first), key = bits ^ (bits >> 31 & 0x7fffffff);
        const et_integers missing = (bits & 0x7fffffff) > (int32_t)ET_INFINITE_BITS;
        /* Two counts take turns, so that neither waits for itself. */
        et_integers counts[2] = {(et_integers){0} + (127 - highest), {0}};
        ET_UNROLL
        for (int i = 0; i < tops.lengths[first / ET_LANES]; i++, thresholds++) {
#if ET_LANES == 16 && defined(__AVX512F__)
            /* Compilers turn the mask into a vector first. */
            uint16_t below;
            __asm__("vpcmpgtd %3, %2, %1\n\tvpaddd %4, %0, %0%{%1%}"
                    : "+v"(counts[i % 2]), "=Yk"(below) : "v"(key), "m"(*thresholds), "v"((et_integers){0} + 1));
#else
            counts[i % 2] -= *thresholds < key;
#endif
        }
        *(et_octets *)(ranks + first) = __builtin_convertvector((missing & 127) | (~missing & (counts[0] + counts[1])), et_octets);
    }
}

/* The pivots choose a row, and the row gives the rank. A missing feature passes them all, and ranks 127. */
ET_INLINE void et_rank(int8_t *restrict ranks, const float *restrict features, int count, et_tops tops)
{
    const size_t fanout = (size_t)tops.fanout, highest = fanout == 16 ? 255 : fanout * (fanout + 1);
    int32_t keys[ET_MAX_BYTE_FEATURES];
    if (tops.lengths) {
        et_scan(ranks, tops, (int)highest);
        return;
    }
    for (int i = 0; i < count && count <= ET_MAX_BYTE_FEATURES; i++)
        keys[i] = (int32_t)(et_key(features[i], ~0u) ^ ET_SIGN);
    ET_UNROLL_BY_4
    for (int i = 0; i < tops.ranks; i++) {
        const int32_t *cuts = tops.cut_lists + (size_t)i * fanout * (fanout + 2);
        const int at = tops.features[i];
        const int32_t key = count <= ET_MAX_BYTE_FEATURES ? keys[at] : (int32_t)(et_key(features[at], ~0u) ^ ET_SIGN);
        const size_t passed = fanout * et_below(cuts, tops.fanout, key);
        ranks[i] = (int8_t)(passed + et_below(cuts + fanout + passed, tops.fanout, key) + 127 - highest);
    }
}

ET_INLINE et_bytes et_blend(et_bytes mask, et_bytes then, et_bytes otherwise)
{
    return (mask & then) | (~mask & otherwise);
}

ET_INLINE et_bytes et_minus(et_bytes a, et_bytes b) { return (et_bytes)((et_wrapping)a - (et_wrapping)b); }

#if ET_GROUP == 16 && defined(__aarch64__)

/* table[at[i]] in each byte. NEON looks in 64 bytes at once, and leaves a byte alone whose index is beyond. */
ET_INLINE et_bytes et_look_up(const int8_t *table, int size, et_bytes at)
{
    et_bytes found;
    if (size <= 16) {
        __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(found) : "w"(*(const et_bytes *)table), "w"(at));
        return found;
    }
#define ET_TABLE(instruction, constraint) \
    __asm__("ld1 {v28.16b-v31.16b}, [%1], #64\n\t" instruction " %0.16b, {v28.16b-v31.16b}, %2.16b" \
            : constraint(found), "+r"(table) : "w"(at) : "v28", "v29", "v30", "v31", "memory")
    ET_TABLE("tbl", "=w");
    ET_UNROLL
    for (int done = 64; done < size; done += 64) {
        at = et_minus(at, (et_bytes){0} + 64);
        ET_TABLE("tbx", "+w");
    }
#undef ET_TABLE
    return found;
}

#else

/* table[at[i]] in each byte, for a table of 16. */
ET_INLINE et_bytes et_shuffle(const int8_t *table, et_bytes at)
{
    typedef char chars __attribute__((vector_size(ET_GROUP), unused));
    et_bytes found;
    for (int i = 0; i < ET_GROUP; i += 16)
        __builtin_memcpy((char *)&found + i, table, 16);
#if ET_GROUP == 64 && defined(__AVX512BW__) && defined(__clang__)
    found = (et_bytes)__builtin_ia32_pshufb512((chars)found, (chars)at);
#elif ET_GROUP == 32 && defined(__AVX2__)
    found = (et_bytes)__builtin_ia32_pshufb256((chars)found, (chars)at);
#elif ET_GROUP == 16 && defined(__SSSE3__)
    found = (et_bytes)__builtin_ia32_pshufb128((chars)found, (chars)at);
#elif ET_GROUP == 16 && defined(__ARM_NEON)
    __asm__("vtbl.8 %e0, {%e1, %f1}, %e2\n\tvtbl.8 %f0, {%e1, %f1}, %f2" : "=&w"(found) : "w"(found), "w"(at & 15));
#else
    for (int i = 0; i < ET_GROUP; i++)
        found[i] = table[at[i] & 15];
#endif
    return found;
}

/* table[at[i]] in each byte, for indices below 128. */
ET_INLINE et_bytes et_look_up(const int8_t *table, int size, et_bytes at)
{
    et_bytes found = et_shuffle(table, at);
    ET_UNROLL
    for (int first = 16; first < size; first += 16)
        found = et_blend(at >= (int8_t)first, et_shuffle(table + first, at), found);
    return found;
}

#endif

/* Wide vectors blend at half the rate at which they mask, so there a right side is stored as its difference. */
ET_INLINE et_bytes et_turn(et_bytes went_right, et_bytes right, et_bytes left)
{
    if (ET_GROUP > 16)
        return left ^ (went_right & right);
    return et_blend(went_right, right, left);
}

/* Each tree's own entry among those of a level's nodes, given its turns and the place that they led to. */
ET_INLINE et_bytes et_follow(const et_bytes *entries, const et_bytes *went_right, et_bytes place, int level)
{
#if ET_GROUP == 16 && defined(__aarch64__)
    /* An index reaches 16 nodes, so it settles the last four turns. */
    const int looked_up = level < 2 ? 0 : level < 4 ? level : 4;
    const et_wrapping lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#define ET_ENTRY(node) (looked_up ? et_look_up((const int8_t *)(entries + ((node) << looked_up)), 16 << looked_up, \
                                               (et_bytes)((et_wrapping)place * 16 + lanes)) : entries[node])
    level -= looked_up;
#else
#define ET_ENTRY(node) ((void)place, entries[node])
#endif
    /* Blends pair off depth first, to spare registers. The newest turn comes last, so only one waits for it. */
    et_bytes pending[ET_MAX_TOP + 1];
    ET_UNROLL
    for (int done = 0, node = 0; done < 1 << level; done++) {
        et_bytes entry = ET_ENTRY(node);
        const int merges = __builtin_ctz(~(unsigned)done);
        /* `node` counts with its bits in reverse. */
        node ^= (1 << level) - ((1 << level) >> (merges + 1));
        ET_UNROLL
        for (int up = 0; up < ET_MAX_TOP; up++)
            if (up < merges)
                entry = et_turn(went_right[up], entry, pending[up]);
        pending[merges] = entry;
    }
    return pending[level];
#undef ET_ENTRY
}

ET_INLINE uint32_t et_sum_of_group(const uint8_t *bytes)
{
#if ((ET_GROUP == 32 && defined(__AVX2__)) || (ET_GROUP == 64 && defined(__AVX512BW__))) && defined(__clang__)
    typedef uint64_t eighths __attribute__((vector_size(ET_GROUP)));
    eighths sums;
    __asm__("vpsadbw %2, %1, %0" : "=v"(sums) : "v"(*(const et_bytes *)bytes), "v"((et_bytes){0}));
    uint64_t sum = 0;
    for (int i = 0; i < ET_GROUP / 8; i++)
        sum += sums[i];
    return (uint32_t)sum;
#else
    uint32_t sum = 0;
    for (int i = 0; i < ET_GROUP; i++)
        sum += bytes[i];
    return sum;
#endif
}

/* Which node each tree of a group reaches below its top, or its leaf plus 128. */
ET_INLINE void et_walk_tops(uint8_t *exits, const int8_t *ranks, et_tops tops, size_t group)
{
    const et_bytes *splits = (const et_bytes *)tops.splits + group * 2 * (((size_t)1 << tops.depth) - 1);
    et_bytes went_right[ET_MAX_TOP], place = {0};
    ET_UNROLL
    for (int level = 0; level < tops.depth; level++) {
        const et_bytes tested = et_follow(splits, went_right, place, level);
        et_bytes rank = et_look_up(ranks, tops.reach[level], tested & (int8_t)(tops.missing_left ? 127 : -1));
        /* The sign bit sends missing values left: adding 1 wraps their 127 round to the lowest rank. */
        if (tops.missing_left)
            rank = et_minus(rank, tested < 0);
        went_right[level] = rank > et_follow(splits + (1 << level), went_right, place, level);
#if (ET_GROUP == 32 && defined(__AVX2__)) || (ET_GROUP == 64 && defined(__AVX512BW__))
        __asm__("" : "+v"(went_right[level])); /* or the compiler turns masking by it back into blends */
#endif
        place += place - went_right[level];
        splits += 2 << level;
    }
    if (tops.leaves)
        place = et_follow((const et_bytes *)tops.leaves + (group << tops.depth), went_right, place, tops.depth) ^ -128;
    *(et_bytes *)exits = place;
}

#else

#define et_rank(ranks, features, count, tops) ((void)(ranks), (void)(features))
#define et_sum_of_group(bytes) 0u
#define et_walk_tops(exits, ranks, tops, group) ((void)(exits), (void)(ranks))

#endif
