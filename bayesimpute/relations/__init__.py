"""Relations that every complete row of a table obeys: how they are found, and what follows from them."""
