-- Only the rows that were judged as kept stay, for the validated view.
delete from {rows}
where {in_batch} and (is_rejected is not false or (not is_replaced and ({slot}) in (select {slot} from {presumed})));

update {rows} set is_replaced = true where {in_batch} and not is_replaced;

insert into {presumed}
select * from unnest($days::date[]) as days, unnest($parts) as parts
except from {presumed}
