insert into {rows} by name (
    select {columns} from staged_rows
    except all
    select {columns} from {rows} where {in_batch}
)
