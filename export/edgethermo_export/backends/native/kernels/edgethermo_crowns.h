/* The top levels of a group of trees, walked with one tree in each byte of a vector.
 *
 * A byte can hold a feature because only its rank among the thresholds matters. Blends on the turns taken so
 * far pick each tree's split, and a byte shuffle fetches its feature's rank, so nothing is gathered. */
#ifndef EDGETHERMO_CROWNS_H
#define EDGETHERMO_CROWNS_H

#include "edgethermo_vector.h"

#define ET_GROUP (ET_LANES >= 8 ? 32 : 16)
#define ET_MAX_RANKS 128
#define ET_MAX_CROWN 6

typedef struct {
    const uint32_t *ladders; /* per rank: the key to read, then its thresholds as a balanced search tree */
    const int8_t *splits;    /* per group and node: a vector of which rank to test, and one of its limit */
    int ranks, rungs;        /* `rungs` is the depth of a ladder */
    int depth;               /* 0 for no crown */
} et_crowns;

/* 2 * at, plus 1 if the key is above the threshold. */
ET_INLINE size_t et_descend(size_t at, uint32_t threshold, const uint32_t *key)
{
#if defined(__GNUC__) && defined(__x86_64__)
    /* Compilers spend four instructions on what these two do. */
    __asm__("cmp %2, %1\n\tadc %0, %0" : "+r"(at) : "r"(threshold), "m"(*key) : "cc");
    return at;
#else
    return 2 * at + (*key > threshold);
#endif
}

/* A missing feature climbs every rung, and so ranks 127. */
ET_INLINE void et_rank(int8_t *restrict ranks, const uint32_t *restrict keys, et_crowns crowns)
{
    ET_UNROLL_BY_4
    for (int i = 0; i < crowns.ranks; i++) {
        const uint32_t *ladder = crowns.ladders + ((size_t)i << crowns.rungs), *key = keys + ladder[0];
        size_t at = 1;
        ET_UNROLL
        for (int rung = 0; rung < crowns.rungs; rung++)
            at = et_descend(at, ladder[at], key);
        ranks[i] = (int8_t)((int)at - (2 << crowns.rungs) + 128);
    }
    for (int i = crowns.ranks; i % 16; i++)
        ranks[i] = 0;
}

#if ET_LANES > 1

typedef int8_t et_bytes __attribute__((vector_size(ET_GROUP), aligned(1), may_alias));
typedef uint8_t et_wrapping __attribute__((vector_size(ET_GROUP)));

ET_INLINE et_bytes et_blend(et_bytes mask, et_bytes then, et_bytes otherwise)
{
    return (mask & then) | (~mask & otherwise);
}

/* table[at[i]] in each byte, for a table of 16. */
ET_INLINE et_bytes et_look_up(const int8_t *table, et_bytes at)
{
    typedef char chars __attribute__((vector_size(ET_GROUP), unused));
    et_bytes found;
    for (int i = 0; i < ET_GROUP; i += 16)
        __builtin_memcpy((char *)&found + i, table, 16);
#if ET_GROUP == 32 && defined(__AVX2__)
    found = (et_bytes)__builtin_ia32_pshufb256((chars)found, (chars)at);
#elif ET_GROUP == 16 && defined(__SSSE3__)
    found = (et_bytes)__builtin_ia32_pshufb128((chars)found, (chars)at);
#elif ET_GROUP == 16 && defined(__aarch64__)
    __asm__("tbl %0.16b, {%1.16b}, %2.16b" : "=w"(found) : "w"(found), "w"(at));
#elif ET_GROUP == 16 && defined(__ARM_NEON)
    __asm__("vtbl.8 %e0, {%e1, %f1}, %e2\n\tvtbl.8 %f0, {%e1, %f1}, %f2" : "=&w"(found) : "w"(found), "w"(at));
#else
    for (int i = 0; i < ET_GROUP; i++)
        found[i] = table[at[i]];
#endif
    return found;
}

/* Each tree's own entry among those of a level's nodes. Blends pair off depth first, to spare registers. */
ET_INLINE et_bytes et_follow(const et_bytes *entries, const et_bytes *went_right, int level)
{
    et_bytes pending[ET_MAX_CROWN];
    ET_UNROLL
    for (int node = 0; node < 1 << level; node++) {
        et_bytes entry = entries[2 * node];
        const int merges = __builtin_ctz(~node);
        ET_UNROLL
        for (int up = 0; up < ET_MAX_CROWN; up++)
            if (up < merges)
                entry = et_blend(went_right[level - 1 - up], entry, pending[up]);
        pending[merges] = entry;
    }
    return pending[level];
}

/* Which node each tree of a group reaches below its crown. */
ET_INLINE void et_walk_crowns(uint8_t *exits, const int8_t *ranks, et_crowns crowns, size_t group)
{
    if (crowns.depth == 0)
        return;
    const et_bytes *splits = (const et_bytes *)crowns.splits + group * 2 * ((1 << crowns.depth) - 1);
    et_bytes went_right[ET_MAX_CROWN], place = {0};
    ET_UNROLL
    for (int level = 0; level < crowns.depth; level++) {
        const et_bytes tested = et_follow(splits, went_right, level), which = tested & 127;
        et_bytes rank = et_look_up(ranks, which & 15);
        ET_UNROLL
        for (int table = 16; table < crowns.ranks; table += 16)
            rank = et_blend(which >= (int8_t)table, et_look_up(ranks + table, which & 15), rank);
        /* The sign bit sends missing values left: adding 1 wraps their 127 round to the lowest rank. */
        rank = (et_bytes)((et_wrapping)rank - (et_wrapping)(tested < 0));
        went_right[level] = rank > et_follow(splits + 1, went_right, level);
        place += place - went_right[level];
        splits += 2 << level;
    }
    *(et_bytes *)exits = place;
}

#else

#define et_walk_crowns(exits, ranks, crowns, group) ((void)(ranks))

#endif
#endif
