"""`conv`, `lstm` and `mix_attention`: each as a plain-PyTorch reference and as a torch op."""
