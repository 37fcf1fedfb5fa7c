"""Ops on ragged tensors.

Each function takes a `Ragged`, or rows and offsets. Results whose sequences are new are always
`Ragged`; the others are ragged if the input was.
"""
