"""The built-in ops, a folder per family. Each stands beside its public function."""
