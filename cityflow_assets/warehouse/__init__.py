"""Table declarations, audits, the ledger and the IO manager: the only code that writes rows."""
