"""From text to token ids, and the vectors that the ids start from."""
