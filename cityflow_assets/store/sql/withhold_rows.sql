update {rows} set is_rejected = null where {in_batch} and not is_replaced
