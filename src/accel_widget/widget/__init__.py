"""The live cards: the half that runs in the kernel. js/ has the half that runs in the page."""
