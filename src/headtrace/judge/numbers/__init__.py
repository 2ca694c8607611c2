"""Numbers, measures and dates, read and compared by value."""
