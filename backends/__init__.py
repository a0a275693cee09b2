"""One module or folder per engine or server. Emitting needs no engine installed."""
