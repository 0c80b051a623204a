/* ---
name: validated.recipe_chunks
description: Two chunks of each recipe, its ingredients and its instructions.
day: recipe_date
key: [recipe_date, chunk_id]
columns:
  - {name: recipe_date, description: The day under which the recipes are filed.}
  - {name: recipe_name}
  - {name: recipe_id, description: "A UUID made from the day, the file's name and the recipe's place in it."}
  - {name: chunk_id, description: A UUID made from the same and the kind.}
  - {name: kind, description: ingredients or instructions., accepted_values: [ingredients, instructions]}
  - {name: text, description: "The chunk, stripped.", not_null: true}
--- */
with chunks as (
    select
        recipe_date,
        recipe_name,
        concat_ws('/', recipe_date, source_file, source_row) as recipe_key,
        unnest(['ingredients', 'instructions']) as kind,
        unnest([ingredients, instructions]) as text
    from validated.recipes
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
