"""Programs that each do one contestant's work without end. All but gpumodel's run in the peers' environment."""
