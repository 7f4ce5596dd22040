/* The forests' kernels. Nothing branches on a feature, so no time goes on mispredictions, and many trees
 * are under way at once, so each one's loads hide behind the others'. */
#ifndef EDGETHERMO_TREES_H
#define EDGETHERMO_TREES_H

#include "edgethermo_crowns.h"

/* Features as integers in the same order. A missing one is the lowest key in the first `count` and the
 * highest in the second, so a split picks its side for missing values by which it reads. */
ET_INLINE void et_keys(uint32_t *restrict keys, const float *restrict features, int count)
{
    for (int i = 0; i < count; i++) {
        const uint32_t bits = et_bits(features[i] + 0.0f); /* the sum turns -0 into 0 */
        const uint32_t key = bits ^ (-(bits >> 31) | 0x80000000u);
        const uint32_t missing = -(uint32_t)et_is_nan(features[i]);
        keys[i] = key & ~missing;
        keys[count + i] = key | missing;
    }
}

/* Four rows of sums take turns, so that one addition need not wait for the last. */
ET_INLINE void et_add_leaf(float *restrict sums, const et_word *leaf, int width)
{
    ET_UNROLL
    for (int target = 0; target < width; target++) {
        const float sum = sums[target] + leaf[target].value;
        ET_UNROLL
        for (int row = 0; row < 3; row++)
            sums[row * width + target] = sums[(row + 1) * width + target];
        sums[3 * width + target] = sum;
    }
}

/* Trees filled out to one depth, so that a child's place follows from its parent's.
 *
 * Below the crown, each stage walks two levels in one block of four words: three thresholds, then the
 * three keys that they test, a byte each. A block of the last stage is followed by its four leaves. One
 * cache line thus serves two levels and the leaf. */
typedef struct {
    et_crowns crowns;
    const uint32_t *blocks; /* stage after stage */
    int trees, depth;
    int width; /* floats in a leaf */
} et_complete;

enum { ET_BLOCK = 4 };

/* Which of the four ways out of a block to take. */
ET_INLINE size_t et_through(const uint32_t *block, const uint32_t *keys)
{
    const uint8_t *key = (const uint8_t *)(block + 3);
    const size_t side = et_descend(0, block[0], keys + key[0]);
    return et_descend(side, block[1 + side], keys + key[1 + side]);
}

/* Adds up the `count` trees from `first` on, given where each leaves its crown. */
ET_INLINE void et_walk_group(
    float *restrict sums, const uint32_t *keys, const uint8_t *exits, et_complete forest, size_t first, int count)
{
    const int below = forest.depth - forest.crowns.depth, stages = (below + 1) / 2;
    const int last_block = stages ? ET_BLOCK + 4 * forest.width : forest.width;
    const uint32_t *stage = forest.blocks;
    size_t blocks = (size_t)forest.trees << forest.crowns.depth, at[ET_GROUP];
    ET_UNROLL
    for (int s = 0; s < stages - 1; s++) {
        /* An odd number of levels starts with a block whose first split always goes left. */
        const size_t ways = s == 0 && below % 2 ? 2 : 4;
        const uint32_t *next = stage + blocks * ET_BLOCK;
        ET_UNROLL_BY_4
        for (int tree = 0; tree < count; tree++) {
            const size_t here = s ? at[tree] : ((first + tree) << forest.crowns.depth) + exits[tree];
            at[tree] = here * ways + et_through(stage + here * ET_BLOCK, keys);
            ET_PREFETCH(next + at[tree] * (s == stages - 2 ? last_block : ET_BLOCK));
        }
        stage = next;
        blocks *= ways;
    }
    ET_UNROLL_BY_4
    for (int tree = 0; tree < count; tree++) {
        const size_t here = stages > 1 ? at[tree] : ((first + tree) << forest.crowns.depth) + exits[tree];
        const uint32_t *block = stage + here * last_block;
        const uint32_t *leaf = stages ? block + ET_BLOCK + et_through(block, keys) * forest.width : block;
        et_add_leaf(sums, (const et_word *)leaf, forest.width);
    }
}

ET_INLINE void et_walk_complete(float *restrict sums, const uint32_t *restrict keys, et_complete forest)
{
    const int spare = forest.trees % ET_GROUP, whole = forest.trees - spare;
    int8_t ranks[ET_MAX_RANKS];
    et_rank(ranks, keys, forest.crowns);
    ET_ROLLED
    for (int first = 0; first < forest.trees; first += ET_GROUP) {
        uint8_t exits[ET_GROUP] = {0};
        et_walk_crowns(exits, ranks, forest.crowns, first / ET_GROUP);
        if (first < whole)
            et_walk_group(sums, keys, exits, forest, first, ET_GROUP);
        else
            et_walk_group(sums, keys, exits, forest, whole, spare);
    }
}

/* Trees too sparse to fill out, each stored breadth first. A leaf leads to itself. */
typedef struct {
    et_crowns crowns;
    const uint32_t *roots; /* the node below each way out of each tree's crown */
    const uint32_t *thresholds;
    const uint16_t *keys;
    const uint16_t *to_left; /* how far on a node's left child is; the right one follows it */
    const uint16_t *depths;  /* the most levels below the crown in each ET_ABREAST trees */
    const float *leaves;     /* `width` floats for every node */
    int trees, width;
} et_linked;

enum { ET_ABREAST = 8 };

ET_INLINE void et_walk_linked(float *restrict sums, const uint32_t *restrict keys, et_linked forest)
{
    int8_t ranks[ET_MAX_RANKS];
    uint8_t exits[ET_GROUP] = {0};
    et_rank(ranks, keys, forest.crowns);
    ET_ROLLED
    for (size_t first = 0; first < (size_t)forest.trees; first += ET_ABREAST) {
        size_t at[ET_ABREAST];
        if (first % ET_GROUP == 0)
            et_walk_crowns(exits, ranks, forest.crowns, first / ET_GROUP);
        ET_UNROLL
        for (int tree = 0; tree < ET_ABREAST; tree++)
            at[tree] = forest.roots[((first + tree) << forest.crowns.depth) + exits[first % ET_GROUP + tree]];
        for (int level = 0; level < forest.depths[first / ET_ABREAST]; level++) {
            ET_UNROLL
            for (int tree = 0; tree < ET_ABREAST; tree++)
                at[tree] += forest.to_left[at[tree]] + (keys[forest.keys[at[tree]]] > forest.thresholds[at[tree]]);
        }
        ET_UNROLL
        for (int tree = 0; tree < ET_ABREAST; tree++)
            et_add_leaf(sums, (const et_word *)forest.leaves + at[tree] * forest.width, forest.width);
    }
}

#endif
