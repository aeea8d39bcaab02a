"""Users' files and arrays. Nothing here knows a model."""
