"""Layer and RMS norm, and softmax."""
