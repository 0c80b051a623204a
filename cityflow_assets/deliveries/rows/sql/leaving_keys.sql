-- The keys that the new delivery has on a new day, each with the pruned days on which it no longer has them.
from pruned_keys
semi join (from new_keys anti join pruned_keys using (key_digest, day)) using (key_digest)
anti join new_keys using (key_digest, day)
