"""The record on disk: one file for each run of a kernel or a job. Start at journal.py."""
