"""Work that runs beside the passes, in threads, and whose latest state a pass reads."""
