"""The instruction set, threads and memory."""
