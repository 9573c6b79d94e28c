"""`verify` uses the whole product as a user would, on real hardware, and checks what it says."""
