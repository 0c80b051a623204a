delete from {rows} where {in_batch} and is_replaced;

-- Only the rows whose verdict changes are written.
update {rows} set is_rejected = false
where {in_batch} and is_rejected is not false and ({key}) not in (select {key} from ({rejected}));

update {rows} set is_rejected = true
where {in_batch} and is_rejected is not true and ({key}) in (select {key} from ({rejected}))
