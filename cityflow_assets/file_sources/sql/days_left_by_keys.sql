-- The pruned days that had a key which the new delivery has only on other days.
with leaving as materialized (
    from pruned_keys
    semi join new_keys using (key_digest)
    anti join new_keys as unmoved using (key_digest, day)
)

-- A key that is stored on an open day as well has been asked about before.
select distinct day from leaving anti join open_keys using (key_digest) order by day
