"""What the server plugins and the gateway share."""
