"""A RISC-V system on chip around the accelerator, simulated or for an FPGA board."""
