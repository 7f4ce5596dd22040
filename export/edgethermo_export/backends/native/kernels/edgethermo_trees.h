/* The forests' kernels. Several trees walk in step and nothing branches on a feature, so no time goes on
 * mispredictions and each tree's loads hide behind the others'. */
#ifndef EDGETHERMO_TREES_H
#define EDGETHERMO_TREES_H

#include "edgethermo_vector.h"

#define ET_MAX_GROUP 64

/* A node goes right when keys[key[node]] > threshold[node]. */
typedef struct {
    const uint16_t *key;
    const uint32_t *threshold;
    const float *leaves;     /* `width` values for each */
    const uint16_t *to_left; /* linked trees only: how far on the left child is, with the right one next */
    const uint32_t *roots;   /* linked trees only */
    int groups, trees;       /* `trees` is per group */
    int depth, width;
} et_forest;

/* Features as integers in the same order. A missing one is the lowest key in the first `count` and the
 * highest in the second, so a node picks its side for missing values by which it reads. */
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

ET_INLINE void et_add_leaves(float *restrict sums, const float *leaves, const size_t *at, et_forest forest)
{
    for (int target = 0; target < forest.width; target++) {
        float sum = 0;
        ET_UNROLL
        for (int tree = 0; tree < forest.trees; tree++)
            sum += leaves[at[tree] * forest.width + target];
        sums[target] += sum;
    }
}

/* Complete trees, stored level by level across the group: the children of place p are 2p and 2p + 1 in
 * the next level. */
ET_INLINE void et_walk_complete(float *restrict sums, const uint32_t *restrict keys, et_forest forest)
{
    for (int group = 0; group < forest.groups; group++) {
        size_t at[ET_MAX_GROUP];
        ET_UNROLL
        for (int tree = 0; tree < forest.trees; tree++)
            at[tree] = tree;
        ET_UNROLL
        for (int level = 0; level < forest.depth; level++) {
            ET_UNROLL
            for (int tree = 0; tree < forest.trees; tree++)
                at[tree] += at[tree] + (keys[forest.key[at[tree]]] > forest.threshold[at[tree]]);
            forest.key += forest.trees << level;
            forest.threshold += forest.trees << level;
        }
        et_add_leaves(sums, forest.leaves, at, forest);
        forest.leaves += (forest.trees << forest.depth) * forest.width;
    }
}

/* Trees too sparse to fill out. A leaf leads to itself. */
ET_INLINE void et_walk_linked(float *restrict sums, const uint32_t *restrict keys, et_forest forest)
{
    for (int group = 0; group < forest.groups; group++) {
        size_t at[ET_MAX_GROUP];
        ET_UNROLL
        for (int tree = 0; tree < forest.trees; tree++)
            at[tree] = forest.roots[group * forest.trees + tree];
        for (int level = 0; level < forest.depth; level++) {
            ET_UNROLL
            for (int tree = 0; tree < forest.trees; tree++)
                at[tree] += forest.to_left[at[tree]] + (keys[forest.key[at[tree]]] > forest.threshold[at[tree]]);
        }
        et_add_leaves(sums, forest.leaves, at, forest);
    }
}

#endif
