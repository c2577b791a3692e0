"""The n-gram branch: a linear model over hashed words, word pairs, stems and character n-grams."""
