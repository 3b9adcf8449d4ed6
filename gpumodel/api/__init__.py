"""What Python programs call. `gpumodel` itself offers these names, and loads each on first use."""
