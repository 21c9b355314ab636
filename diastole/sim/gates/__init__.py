"""Programs on the netlist of standard cells, and the energy that its toggles take."""
