"""From references to rows: `references` finds them, `picking` and `gathering` read them, `windows` orders them."""
