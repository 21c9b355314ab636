/* Include this in the SECTIONS of your linker script, before your own .rodata and .bss. Name the
 * memories first, as in REGION_ALIAS("DIASTOLE_ROM", flash) and REGION_ALIAS("DIASTOLE_RAM", sram).
 * The accelerator's bus must reach both. The buffers need no zeroing at start-up. */
.diastole_images : { *(.rodata.diastole_program_*) *(.rodata.diastole_constants_*) } > DIASTOLE_ROM
.diastole_buffers (NOLOAD) : { *(.bss.diastole_workspace_*) *(.bss.diastole_inputs_*) *(.bss.diastole_outputs_*) } > DIASTOLE_RAM
