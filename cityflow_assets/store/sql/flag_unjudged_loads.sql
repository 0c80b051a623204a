update {rows} as stored
set
    is_replaced = stored.load_id != unjudged.load_id,
    is_rejected = if(stored.load_id != unjudged.load_id, is_rejected, null)
from {unjudged} as unjudged
where stored.{day} = unjudged.{day} and stored.{part} = unjudged.{part}
