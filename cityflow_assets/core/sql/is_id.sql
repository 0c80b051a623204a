-- False for null, for a placeholder such as N/A or -, and for a number that a spreadsheet has rounded to six
-- digits: 6.64189E+12, or 6641890000000. The cast spares most ids the pattern.
create or replace temp macro is_id(given) as case
    when given is null then false
    when try_cast(given as integer) is not null then true
    else not regexp_full_match(
        given::varchar,
        '(?i)#?n[/.]?a\.?|<na>|nan|null|none|nil|\\n|unknown|tbd|[-–—?.#]+|\d([.,]\d+)?e\+\d+|[1-9]\d{5}0{6,}(\.0+)?'
    )
end
