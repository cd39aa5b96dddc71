"""The layers that calibration times, each with random weights, fast kernels and a plain reference."""
