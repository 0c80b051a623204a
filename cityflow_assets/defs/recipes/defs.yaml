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
    - sql: sql/recipe_chunks.sql
    - name: recipe_files
      description: The Parquet file to which each day's chunks were saved.
      python: cityflow_assets.defs.recipes.saving:save_chunks
      settings: [recipes.location, recipes.endpoint]
      day: recipe_date
      columns:
        - {name: recipe_date, type: DATE, description: The day under which the recipes are filed.}
        - {name: file_name, description: The file's name within the recipes.location setting.}
        - {name: chunk_count, type: BIGINT, description: The chunks in it.}
      key: [recipe_date]
      reconciles: {chunk_count: row_count}
      ranking: [file_name, chunk_count]
