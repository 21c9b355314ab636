/* For LiteX's DRAM calibration, whose progress must not reach the UART. */
#include <stddef.h>
#define printf(...) ((void)0)
