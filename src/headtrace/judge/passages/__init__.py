"""Documents as pieces of evidence: sentences, table rows and fields."""
