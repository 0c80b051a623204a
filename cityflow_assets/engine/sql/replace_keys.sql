delete from {rows} where rowid in (
    select rowid from {rows}
    semi join (select row({key}) as new_key from staged_rows) on row({key}) is not distinct from new_key
);

insert into {rows} from staged_rows
