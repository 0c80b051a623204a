select recipe_date, recipe_date || '.parquet' as file_name, count(*) as chunk_count
from validated_recipe_chunks
group by all
