"""Everything that ties the operators to Relay. Only imported on a TVM that has it."""
