with chunks as (
    select
        recipe_date,
        recipe_name,
        concat_ws('/', recipe_date, source_file, source_row) as recipe_key,
        unnest(['ingredients', 'instructions']) as kind,
        unnest([ingredients, instructions]) as text
    from validated_recipes
),

hashed as (
    select * exclude (recipe_key), md5(recipe_key) as recipe_id, md5(recipe_key || '/' || kind) as chunk_id
    from chunks
)

-- The version and variant digits make each hash a name-based UUID.
select
    * exclude (recipe_id, chunk_id),
    regexp_replace(columns('_id$'), '(.{8})(.{4}).(.{3}).(.{3})', '\1-\2-3\3-8\4-')
from hashed
