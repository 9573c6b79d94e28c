"""The notes under failed cells, and what the doctor says of them later. choice.py picks the note."""
