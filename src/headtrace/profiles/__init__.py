"""What is learned about one model: its format, where it is kept, and which one fits."""
