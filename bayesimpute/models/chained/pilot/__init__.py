"""The choices that are made once, from a roughly filled sample of rows, and then held fixed."""
