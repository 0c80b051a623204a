"""The one reader of users' files: `layout` says what to read, and `stage` reads it."""
