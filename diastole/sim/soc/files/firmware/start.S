/* From reset to main. The firmware has no initialized data. */
    .section .text.start, "ax"
    .global _start
_start:
    la sp, stack_top
    la t0, bss_start
    la t1, bss_end
1:  bgeu t0, t1, 2f
    sw zero, 0(t0)
    addi t0, t0, 4
    j 1b
2:  j main
