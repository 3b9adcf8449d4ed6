"""What starts the contestants, times them in turns, and shows the results. It runs beside gpumodel."""
