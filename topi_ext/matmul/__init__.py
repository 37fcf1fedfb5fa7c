"""Matrix products, and the register tile that convolutions and attention share with them."""
