-- Only the kept rows stay, for the validated view.
delete from {rows} where {in_batch} and is_rejected is not false;

update {rows} set is_replaced = true where {in_batch} and not is_replaced
