"""What a run changes: totals before and after, and the draft and the comparison of a dry run."""
