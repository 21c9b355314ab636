/* For LiteX's DRAM calibration. */
#include <stddef.h>
#define abs __builtin_abs
