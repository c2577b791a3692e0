"""The model file, and the engine that scores with it. Nothing here imports torch."""
