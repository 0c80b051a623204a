"""Tables, queries, checks, steps, the ledger and the settings, which all else is built on."""
