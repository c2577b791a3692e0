"""Finds labels for unlabelled texts: from class names, from other labels, and from teachers."""
