/* The forests' kernels. Nothing branches on a feature, so no time goes on mispredictions, and many trees
 * are under way at once, so each one's loads hide behind the others'. */
#ifndef EDGETHERMO_TREES_H
#define EDGETHERMO_TREES_H

#include "edgethermo_crowns.h"

/* What a walk needs, whichever way the trees are stored. */
typedef struct {
    const float *features;
    uint32_t *keys; /* room for `sides` * `count` */
    et_word *sums;  /* four rows of `width` zeros */
    int count, sides;
    int trees, depth;
    int width;      /* values in a leaf */
    int leaf_bytes; /* 4 for floats, and 1 or 2 for whole numbers of `grain` */
    float grain;
} et_forest;

/* A missing feature is the highest key in the first `count` and the lowest in the second, so a split picks
 * its side for missing values by which it reads. */
ET_INLINE void et_keys(et_forest forest, uint32_t mask)
{
    ET_ROLLED
    for (int i = 0; i < forest.count; i++) {
        forest.keys[i] = et_key(forest.features + i, ~0u) & mask;
        if (forest.sides == 2)
            forest.keys[forest.count + i] = et_key(forest.features + i, 0) & mask;
    }
}

/* 2 * at, plus 1 if the key is above the threshold. Compilers spend twice the instructions on it. */
ET_INLINE size_t et_descend(size_t at, uint32_t threshold, const uint32_t *key)
{
#if defined(__GNUC__) && defined(__x86_64__)
    __asm__("cmp %2, %1\n\tadc %0, %0" : "+r"(at) : "r"(threshold), "m"(*key) : "cc");
    return at;
#else
    return 2 * at + (*key > threshold);
#endif
}

/* 2 * at, plus 1 if the key is not above the threshold, which is what Arm's carry says. */
ET_INLINE size_t et_descend_mirrored(size_t at, uint32_t threshold, uint32_t key)
{
#if defined(__GNUC__) && defined(__thumb2__)
    __asm__("cmp %1, %2\n\tadc %0, %3, %3" : "=r"(at) : "r"(threshold), "r"(key), "r"(at) : "cc");
    return at;
#else
    return 2 * at + (key <= threshold);
#endif
}

/* Four rows of sums take turns, so that one addition need not wait for the last. */
ET_INLINE void et_add_leaf(et_forest forest, const void *leaves, size_t at)
{
    const int width = forest.width, rows = ET_LANES > 1 || forest.leaf_bytes == 4 ? 4 : 1;
    ET_UNROLL
    for (int target = 0; target < width; target++) {
        et_word sum = forest.sums[target];
        if (forest.leaf_bytes == 4)
            sum.value += ((const et_word *)leaves)[at * width + target].value;
        else
            sum.bits += (uint32_t)(forest.leaf_bytes == 2 ? ((const int16_t *)leaves)[at * width + target]
                                                          : ((const int8_t *)leaves)[at * width + target]);
        ET_UNROLL
        for (int row = 0; row < rows - 1; row++)
            forest.sums[row * width + target] = forest.sums[(row + 1) * width + target];
        forest.sums[(rows - 1) * width + target] = sum;
    }
}

ET_INLINE void et_totals(float *out, et_forest forest)
{
    ET_UNROLL
    for (int target = 0; target < forest.width; target++) {
        const et_word *sums = forest.sums + target;
        const et_word a = sums[0], b = sums[forest.width], c = sums[2 * forest.width], d = sums[3 * forest.width];
        out[target] = forest.leaf_bytes == 4 ? (a.value + b.value) + (c.value + d.value)
                                             : (float)(int32_t)(a.bits + b.bits + c.bits + d.bits) * forest.grain;
    }
}

/* Trees filled out to one depth and numbered as one heap: the roots start at `trees`, and the children of
 * node n are 2n on the right and 2n + 1 on the left. A level then takes a microcontroller five instructions. */
typedef struct {
    const uint32_t *thresholds;
    const uint8_t *keys; /* NULL if each is the lowest byte of its threshold, which then has 24 bits */
    const void *leaves;
} et_heap;

ET_INLINE void et_walk_heap(et_forest forest, et_heap heap)
{
    const size_t trees = (size_t)forest.trees;
    et_keys(forest, heap.keys ? ~0u : ~0xffu);
    ET_UNROLL_BY_4
    for (size_t root = trees; root < 2 * trees; root++) {
        size_t at = root;
        ET_UNROLL
        for (int level = 0; level < forest.depth; level++) {
            const uint32_t threshold = heap.thresholds[at];
            at = et_descend_mirrored(at, threshold, forest.keys[heap.keys ? heap.keys[at] : threshold & 0xff]);
        }
        et_add_leaf(forest, heap.leaves, at - (trees << forest.depth));
    }
}

/* Trees filled out to one depth, under crowns.
 *
 * Below the crown, each stage walks two levels in one block of four words: three thresholds, then the
 * three keys that they test, a byte each. A block of the last stage is followed by its four leaves. One
 * cache line thus serves two levels and the leaf. */
typedef struct {
    et_crowns crowns;
    const uint32_t *blocks; /* stage after stage */
} et_blocks;

enum { ET_BLOCK = 4, ET_BATCH = 128 };

/* Which of the four ways out of a block to take. */
ET_INLINE size_t et_through(const uint32_t *block, const uint32_t *keys)
{
    const uint8_t *key = (const uint8_t *)(block + 3);
    const size_t side = et_descend(0, block[0], keys + key[0]);
    return et_descend(side, block[1 + side], keys + key[1 + side]);
}

/* Adds up the `count` trees from `first` on. All pass one stage before any starts the next, which gives the
 * next one's blocks the time to arrive. */
ET_INLINE void et_walk_batch(et_forest forest, et_blocks tables, const int8_t *ranks, size_t first, int count)
{
    const int crown = tables.crowns.depth, below = forest.depth - crown, stages = (below + 1) / 2;
    const int last_block = stages ? ET_BLOCK + 4 * forest.width : forest.width;
    const uint32_t *stage = tables.blocks;
    size_t blocks = (size_t)forest.trees << crown;
    uint32_t at[ET_BATCH];
    uint8_t exits[ET_BATCH];
    ET_ROLLED
    for (int tree = 0; tree < count; tree += ET_GROUP)
        et_walk_crowns(exits + tree, ranks, tables.crowns, (first + tree) / ET_GROUP);
    ET_UNROLL
    for (int s = 0; s < stages - 1; s++) {
        /* An odd number of levels starts with a block whose first split always goes left. */
        const size_t ways = s == 0 && below % 2 ? 2 : 4;
        const uint32_t *next = stage + blocks * ET_BLOCK;
        ET_UNROLL_BY_4
        for (int tree = 0; tree < count; tree++) {
            const size_t here = s ? at[tree] : ((first + tree) << crown) + exits[tree];
            const size_t there = here * ways + et_through(stage + here * ET_BLOCK, forest.keys);
            ET_PREFETCH(next + there * (s == stages - 2 ? last_block : ET_BLOCK));
            at[tree] = (uint32_t)there;
        }
        stage = next;
        blocks *= ways;
    }
    ET_UNROLL_BY_8
    for (int tree = 0; tree < count; tree++) {
        const uint32_t *block = stages > 1 ? stage + (size_t)at[tree] * last_block
                                           : stage + ((first + tree) << crown) * last_block;
        if (stages == 1)
            block += exits[tree] * last_block;
        et_add_leaf(forest, stages ? block + ET_BLOCK : block, stages ? et_through(block, forest.keys) : exits[tree]);
    }
}

ET_INLINE void et_walk_blocks(et_forest forest, et_blocks tables)
{
    const int spare = forest.trees % ET_BATCH, whole = forest.trees - spare;
    int8_t ranks[ET_MAX_RANKS] = {0};
    et_rank(ranks, forest.features, forest.count, tables.crowns);
    if (forest.depth > tables.crowns.depth)
        et_keys(forest, ~0u);
    ET_ROLLED
    for (int first = 0; first < whole; first += ET_BATCH)
        et_walk_batch(forest, tables, ranks, first, ET_BATCH);
    et_walk_batch(forest, tables, ranks, whole, spare);
}

/* Trees too sparse to fill out, each stored breadth first. A leaf leads to itself. */
typedef struct {
    et_crowns crowns;
    const uint32_t *roots; /* the node below each way out of each tree's crown */
    const uint32_t *thresholds;
    const uint16_t *keys;
    const uint16_t *to_left; /* how far on a node's left child is; the right one follows it */
    const uint16_t *depths;  /* the most levels below the crown in each ET_ABREAST trees */
    const void *leaves;      /* one for every node */
} et_linked;

enum { ET_ABREAST = 8 };

ET_INLINE void et_walk_linked(et_forest forest, et_linked tables)
{
    int8_t ranks[ET_MAX_RANKS] = {0};
    uint8_t exits[ET_GROUP] = {0};
    et_keys(forest, ~0u);
    if (tables.crowns.depth)
        et_rank(ranks, forest.features, forest.count, tables.crowns);
    ET_ROLLED
    for (size_t first = 0; first < (size_t)forest.trees; first += ET_ABREAST) {
        size_t at[ET_ABREAST];
        if (tables.crowns.depth && first % ET_GROUP == 0)
            et_walk_crowns(exits, ranks, tables.crowns, first / ET_GROUP);
        ET_UNROLL
        for (int tree = 0; tree < ET_ABREAST; tree++)
            at[tree] = tables.roots[((first + tree) << tables.crowns.depth) + exits[first % ET_GROUP + tree]];
        for (int level = 0; level < tables.depths[first / ET_ABREAST]; level++) {
            ET_UNROLL
            for (int tree = 0; tree < ET_ABREAST; tree++)
                at[tree] += tables.to_left[at[tree]] + (forest.keys[tables.keys[at[tree]]] > tables.thresholds[at[tree]]);
        }
        ET_UNROLL
        for (int tree = 0; tree < ET_ABREAST; tree++)
            et_add_leaf(forest, tables.leaves, at[tree]);
    }
}

#endif
