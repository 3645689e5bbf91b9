"""Tables as users save them: `layout` finds the dialect, `survey` the types, and `reader` the rows."""
