"""A folder for each engine or server. `engine` says what an engine is; `registry` lists them."""
