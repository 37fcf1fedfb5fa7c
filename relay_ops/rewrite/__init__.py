"""The pipeline, and the rules that suit any target."""
