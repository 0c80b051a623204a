delete from {presumed} where {in_batch}
