
#ifdef __cplusplus
extern "C"
#endif
/* Replays the golden trace, and returns how many outputs are wrong: 0 is a pass. It leaves `state` reset.
 * It is in model_selftest.c, and its trace takes no flash unless you link that. */
size_t model_selftest(model_state *state);
