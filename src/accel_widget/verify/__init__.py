"""`verify` uses the whole product as a user would, on real hardware, and checks what it says.

A vendor's tool is read between two of our readings, up to four times, and must lie between them. Memory is
allocated only once the runtime is known to have a free device; Gaudi and Ascend show which they got only by
taking it. The out-of-memory error comes from one request for more than device and host have together.
"""
