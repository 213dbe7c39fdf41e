"""Rule files: their schema, loading, checks and the HySDS import."""
