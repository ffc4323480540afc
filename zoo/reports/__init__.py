"""The evaluation page, CSV predictions, heat maps and the dataset check."""
