"""What a run leaves behind, as plain records, and the one store that keeps them."""
