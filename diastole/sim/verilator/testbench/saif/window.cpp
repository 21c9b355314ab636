// Appended to cocotb's main, whose tracer `tfp` is. Called from bench.py through ctypes.

// Forgets the activity so far, and counts from now on into `file`.
extern "C" void diastole_begin_activity(const char* file) {
    tfp->close();
    tfp->open(file);
}

extern "C" void diastole_end_activity() { tfp->close(); }
