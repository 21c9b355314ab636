INCLUDE generated/regions.ld
ENTRY(_start)

SECTIONS {
    .text : { KEEP(*(.text.start)) *(.text .text.* .rodata .rodata.* .srodata .srodata.*) } > rom
    .bss (NOLOAD) : ALIGN(4) {
        bss_start = .;
        *(.sbss .sbss.* .bss .bss.*)
        . = ALIGN(4);
        bss_end = .;
    } > stack
    .data : { *(.sdata .sdata.* .data .data.*) } > stack
    /DISCARD/ : { *(.eh_frame) }
}

ASSERT(SIZEOF(.data) == 0, "start.S copies no initialized data: assign such variables in main")
stack_top = ORIGIN(stack) + LENGTH(stack);
