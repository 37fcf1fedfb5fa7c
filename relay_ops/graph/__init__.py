"""The one IR between an importer and a kernel."""
