"""What `fastcbm bench` and bench/ both time."""
