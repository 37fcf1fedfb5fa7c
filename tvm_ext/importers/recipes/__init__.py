"""How the ops that several formats share are spelled in the graph."""
