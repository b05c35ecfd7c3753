"""Setting up a bench file in forms. `document`, `schema`, `review`, `additions` and `limits` need no Qt."""
