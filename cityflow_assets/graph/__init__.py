"""One graph of all tables: those shipped, and the sources, lookups and models in the data folder."""
