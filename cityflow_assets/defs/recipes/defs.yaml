type: cityflow_assets.components.FileSource
attributes:
  name: recipes
  description: Recipes cut into chunks for search, and saved as Parquet.
  columns:
    - {name: recipe_name, description: The recipe's name., aliases: [title, name, recipe title], required: true}
    - {name: ingredients, description: "Its ingredients; a list has one to a line.", required: true, prose: true,
       aliases: [recipe ingredient, recipe ingredients]}
    - {name: instructions, description: Its instructions., required: true, prose: true,
       aliases: [directions, steps, method, recipe instructions]}
  day: recipe_date

  reports:
    - name: validated.recipe_chunks
      description: Two chunks of each recipe, its ingredients and its instructions.
      sql: sql/recipe_chunks.sql
      day: recipe_date
      columns:
        - &recipe_date {name: recipe_date, type: DATE, description: The day under which the recipes are filed.}
        - {name: recipe_name, description: The recipe's name.}
        - {name: recipe_id, description: "A UUID made from the day, the file's name and the recipe's place in it."}
        - {name: chunk_id, description: A UUID made from the same and the kind.}
        - {name: kind, description: ingredients or instructions., accepted_values: [ingredients, instructions]}
        - {name: text, description: "The chunk, stripped.", not_null: true}
      key: [recipe_date, chunk_id]
    - name: recipe_files
      description: The Parquet file to which each day's chunks were saved.
      python: cityflow_assets.defs.recipes.saving:save_chunks
      settings: [recipes.location, recipes.endpoint]
      day: recipe_date
      columns:
        - *recipe_date
        - {name: file_name, description: The file's name within the recipes.location setting.}
        - {name: chunk_count, type: BIGINT, description: The chunks in it.}
      key: [recipe_date]
      reconciles: {chunk_count: row_count}
      ranking: [file_name, chunk_count]
