"""Maps each model name to its workload, and sends requests there."""
