"""What each cell cost: the record of samples and cells, with peaks, energy and verdicts."""
