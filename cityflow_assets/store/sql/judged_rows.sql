-- Part of a stored view. On a presumed day, only the rows before the new ones count.
from kept_rows
anti join (select *, false as is_replaced from {presumed}) using ({slot}, is_replaced)
