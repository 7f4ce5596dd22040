
#ifdef __cplusplus
extern "C"
#endif
/* Checks the compiled model with its built-in numbers, and returns how many checks fail: 0 is a pass. It
 * leaves `state` reset. It is in model_selftest.c, which takes under 4 KiB of flash, and none unless linked. */
size_t model_selftest(model_state *state);
