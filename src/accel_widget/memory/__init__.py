"""What holds this kernel's memory, and giving it back."""
